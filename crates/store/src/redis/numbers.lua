-- Whole numbers for the strategies' scripts: keeping them exact, their stored form, and a bound on the work.
local numbers, byte, char = {}, string.byte, string.char

-- Lua's numbers are doubles, which hold every whole number below this.
local INEXACT = 2 ^ 53

-- The end of time, which is too large to be exact, and its stored form.
numbers.NEVER, numbers.NEVER_STORED = 2 ^ 64, string.rep('\255', 9) .. '\1'

-- Leaves the decision to the daemon, which then takes its turn on the key. So does any other error.
function numbers.give_up()
  error('the daemon must decide')
end

---@param number number
---@return number
local function exact(number)
  if number < 0 or number >= INEXACT then numbers.give_up() end
  return number
end
numbers.exact = exact

-- The store does nothing else meanwhile, so one script decodes only a few milliseconds' worth.
local bytes_left = 128 * 1024

---@param bytes number
function numbers.spend(bytes)
  bytes_left = exact(bytes_left - bytes)
end

-- Postcard's form: seven bits in a byte, the lowest first, with the top bit set in all but the last.
---@param number number
---@return string
function numbers.varint(number)
  local digits, count = {}, 1
  exact(number)
  while number >= 128 do
    local low = number % 128
    digits[count], count, number = low + 128, count + 1, (number - low) / 128
  end
  digits[count] = number
  return char(unpack(digits))
end

---@param bytes string
---@param place integer
---@return number number, integer next_place
function numbers.read_varint(bytes, place)
  local number, scale = 0, 1
  while true do
    local digit = byte(bytes, place)
    if digit < 128 then return exact(number + digit * scale), place + 1 end
    number, scale, place = number + (digit - 128) * scale, scale * 128, place + 1
    if scale > INEXACT then numbers.give_up() end
  end
end

-- Postcard and protobuf both put a text's length in front of it.
---@param text string
---@return string
function numbers.text(text)
  return numbers.varint(#text) .. text
end

---@param bytes string
---@param place integer
---@return string text, integer next_place
function numbers.read_text(bytes, place)
  local length, start = numbers.read_varint(bytes, place)
  local after = math.floor(start + length)
  return string.sub(bytes, start, after - 1), after
end

return numbers
