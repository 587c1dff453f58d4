std = "lua51"
-- What Redis gives a script.
read_globals = { "ARGV", "KEYS", "redis", "struct" }

-- The daemon puts prelude.lua ahead of each script, and the function that steps.rs makes ahead of one.
files["crates/store/src"] = { read_globals = { "call", "try_write", "server_time", "load_steps" } }
files["crates/store/src/redis/link/prelude.lua"] = { ignore = { "211/server_time", "211/try_write" } }
