//! The outline of a TOML file: which tables hold which names, and where in the text each value is.
//!
//! The `toml` crate's own tree takes 60 times a file's size, which is gigabytes for a million
//! overrides. This takes about 40 bytes a name, and copies no text. Only the nesting is worked out
//! here; tokens, names and values are all read by the `toml` crates.

use std::borrow::Cow;
use std::iter::Peekable;

use toml::de::DeValue;
use toml_parser::lexer::{Lexer, Token, TokenKind};
use toml_parser::{ParseError, Source};

use crate::table::{Hashed, Index};

/// Room for a million overrides with a dozen numbers each.
const MAX_NAMES: usize = 16_000_000;
/// Of inline tables within each other, which are read by recursion.
const MAX_DEPTH: usize = 16;
/// No setting comes near this, and reading a value takes many times its size.
const MAX_VALUE_BYTES: u32 = 4096;
/// The number of the table that is the whole file. As a link to another node it means none.
const ROOT: u32 = 0;

/// What is wrong, and the byte at which.
#[derive(Debug)]
pub(super) struct Fault(pub(super) usize, pub(super) String);

pub(super) fn fault(at: usize, problem: impl ToString) -> Fault {
    Fault(at, problem.to_string())
}

pub(super) struct Outline<'a> {
    text: &'a str,
    nodes: Vec<Node>,
}

/// Offsets are 32 bits, since a file is at most 256 MiB.
struct Node {
    name_at: u32,
    parent: u32,
    previous_sibling: u32,
    content: Content,
}

#[derive(Clone, Copy)]
enum Content {
    Table { last_child: u32, origin: Origin },
    Value { start: u32, end: u32 },
}

/// How a table came about, which is what decides whether later lines may add to it.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// As `a` in `[a.b]`.
    Implied,
    /// As `b` in `[a.b]`.
    Header,
    /// As `a` in `a.b = 1`.
    Dotted,
    /// As `a` in `a = { b = 1 }`.
    Inline,
}

/// A name in the file, with its table or value.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    outline: &'a Outline<'a>,
    node: &'a Node,
}

impl<'a> Outline<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, Fault> {
        let content = Content::Table { last_child: ROOT, origin: Origin::Header };
        let nodes = vec![Node { name_at: 0, parent: ROOT, previous_sibling: ROOT, content }];
        let tokens = Source::new(text).lex().peekable();
        let mut parser = Parser { outline: Self { text, nodes }, tokens, index: Index::default() };
        parser.file().map(|()| parser.outline)
    }

    pub(super) fn root(&self) -> Item<'_> {
        Item { outline: self, node: &self.nodes[ROOT as usize] }
    }

    /// The name that starts at the byte `at`, without its quotes and escapes.
    fn name(&self, at: usize) -> Result<Cow<'a, str>, Fault> {
        let (rest, mut name, mut error) = (Source::new(&self.text[at..]), Cow::default(), None);
        let raw = rest.lex().next().and_then(|token| rest.get(token));
        raw.into_iter().for_each(|raw| raw.decode_key(&mut name, &mut error));
        error.map_or(Ok(name), |error: ParseError| Err(fault(at, error.description())))
    }
}

impl<'a> Item<'a> {
    pub(super) fn name(self) -> Cow<'a, str> {
        // Any fault in it was reported while parsing.
        self.outline.name(self.at()).unwrap_or_default()
    }

    /// Where its name first appears.
    pub(super) fn at(self) -> usize {
        self.node.name_at as usize
    }

    /// What it holds, in file order, if it is a table.
    pub(super) fn children(self) -> Option<Vec<Item<'a>>> {
        let Content::Table { last_child, .. } = self.node.content else { return None };
        let node = |number| (number != ROOT).then(|| &self.outline.nodes[number as usize]);
        let backwards = std::iter::successors(node(last_child), |it| node(it.previous_sibling));
        let mut children: Vec<_> = backwards.map(|node| Item { node, ..self }).collect();
        children.reverse();
        Some(children)
    }

    /// Its value. A table comes back empty, since that is read through `children`.
    pub(super) fn value(self) -> Result<DeValue<'a>, Fault> {
        let Content::Value { start, end } = self.node.content else {
            return Ok(DeValue::Table(Default::default()));
        };
        if end - start > MAX_VALUE_BYTES {
            return Err(fault(
                self.at(),
                format!("a value can be at most {MAX_VALUE_BYTES} bytes"),
            ));
        }
        let parsed = DeValue::parse(&self.outline.text[start as usize..end as usize]);
        parsed
            .map(|value| value.into_inner())
            .map_err(|error| fault(start as usize, error.message()))
    }
}

struct Parser<'a> {
    outline: Outline<'a>,
    tokens: Peekable<Lexer<'a>>,
    /// Finds a node by its parent and name.
    index: Index,
}

impl Parser<'_> {
    fn file(&mut self) -> Result<(), Fault> {
        let mut section = ROOT;
        while self.skip_blank_lines()? != TokenKind::Eof {
            match self.take(TokenKind::LeftSquareBracket) {
                Some(_) => section = self.header()?,
                None => self.entry(section, 0)?,
            }
            if !matches!(self.peek(), TokenKind::Comment | TokenKind::Newline | TokenKind::Eof) {
                return Err(self.expected("the end of the line"));
            }
        }
        Ok(())
    }

    /// Reads what follows the `[` of `[a.b]`. Returns that table.
    fn header(&mut self) -> Result<u32, Fault> {
        if self.peek() == TokenKind::LeftSquareBracket {
            return Err(self.expected("one pair of brackets, as in [policies.NAME]"));
        }
        let (parent, name_at) = self.path(ROOT, Origin::Implied)?;
        self.take(TokenKind::RightSquareBracket).ok_or_else(|| self.expected("`]`"))?;
        self.table(parent, name_at, Origin::Header)
    }

    /// Reads `a.b = value` into `table`.
    fn entry(&mut self, table: u32, depth: usize) -> Result<(), Fault> {
        let (parent, name_at) = self.path(table, Origin::Dotted)?;
        // Within braces, the `toml` crate lets a line end on either side of the `=`.
        let skip_lines =
            |parser: &mut Self| (depth > 0).then(|| parser.skip_blank_lines()).transpose();
        skip_lines(self)?;
        self.take(TokenKind::Equals).ok_or_else(|| self.expected("`=`"))?;
        skip_lines(self)?;
        if self.take(TokenKind::LeftCurlyBracket).is_none() {
            let value = self.value()?;
            return match self.find_or_add(parent, name_at, value)? {
                (_, true) => Ok(()),
                (_, false) => Err(fault(name_at, "duplicate key")),
            };
        }
        if depth == MAX_DEPTH {
            return Err(fault(name_at, "tables are nested too deeply"));
        }
        let inline = self.table(parent, name_at, Origin::Inline)?;
        while self.skip_blank_lines()? != TokenKind::RightCurlyBracket {
            self.entry(inline, depth + 1)?;
            if self.skip_blank_lines()? != TokenKind::RightCurlyBracket {
                self.take(TokenKind::Comma).ok_or_else(|| self.expected("`,` or `}`"))?;
            }
        }
        self.tokens.next();
        Ok(())
    }

    /// Reads `a.b.c` from within `table`. Returns the table `a.b`, and where `c` is.
    fn path(&mut self, mut table: u32, origin: Origin) -> Result<(u32, usize), Fault> {
        loop {
            let kind = self.peek();
            let name =
                self.tokens.next_if(|_| kind == TokenKind::Atom || kind.encoding().is_some());
            let name_at = name.ok_or_else(|| self.expected("a name"))?.span().start();
            if self.take(TokenKind::Dot).is_none() {
                return Ok((table, name_at));
            }
            table = self.table(table, name_at, origin)?;
        }
    }

    /// Passes over a value that is not a table, and gives its place.
    fn value(&mut self) -> Result<Content, Fault> {
        use TokenKind::*;
        let (start, mut end, mut open) = (self.next_at(), None, 0usize);
        loop {
            match self.peek() {
                Comma | RightCurlyBracket | RightSquareBracket | Comment | Newline if open == 0 => {
                    break;
                }
                Eof => break,
                LeftSquareBracket | LeftCurlyBracket => open += 1,
                RightSquareBracket | RightCurlyBracket => open -= 1,
                _ => {}
            }
            end = self.tokens.next().map(|token| token.span().end());
        }
        let end = end.ok_or_else(|| self.expected("a value"))?;
        Ok(Content::Value { start: start as u32, end: end as u32 })
    }

    /// Makes the table of this name, or opens it again if TOML lets a mention of this `origin` do that.
    fn table(&mut self, parent: u32, name_at: usize, origin: Origin) -> Result<u32, Fault> {
        use Origin::*;
        let empty = Content::Table { last_child: ROOT, origin };
        let (number, is_new) = self.find_or_add(parent, name_at, empty)?;
        match (&mut self.outline.nodes[number as usize].content, origin) {
            _ if is_new => {}
            (Content::Table { origin: Implied | Header | Dotted, .. }, Implied) => {}
            (Content::Table { origin: Dotted, .. }, Dotted) => {}
            (Content::Table { origin: earlier @ Implied, .. }, Header | Dotted) => {
                *earlier = origin
            }
            _ => return Err(fault(name_at, "duplicate key")),
        }
        Ok(number)
    }

    /// The node of this name in `parent`, and whether it is new and so has `content`.
    fn find_or_add(
        &mut self,
        parent: u32,
        name_at: usize,
        content: Content,
    ) -> Result<(u32, bool), Fault> {
        let (name, outline) = (self.outline.name(name_at)?, &mut self.outline);
        let hash = Hashed::new(&*name).hash ^ Hashed::new(&parent.to_le_bytes()).hash;
        let is_same = |node: &Node| {
            node.parent == parent && outline.name(node.name_at as usize).is_ok_and(|it| it == name)
        };
        if let Some(found) = self.index.find(hash, |number| is_same(&outline.nodes[number])) {
            return Ok((found as u32, false));
        }
        let number = outline.nodes.len();
        if number > MAX_NAMES {
            return Err(fault(name_at, format!("a file can hold at most {MAX_NAMES} names")));
        }
        let previous_sibling = match &mut outline.nodes[parent as usize].content {
            Content::Table { last_child, .. } => std::mem::replace(last_child, number as u32),
            Content::Value { .. } => ROOT,
        };
        outline.nodes.push(Node { name_at: name_at as u32, parent, previous_sibling, content });
        self.index.fit(number);
        self.index.insert(hash, number);
        Ok((number as u32, true))
    }

    /// Passes over line ends and comments, which must be well formed. Returns what comes next.
    fn skip_blank_lines(&mut self) -> Result<TokenKind, Fault> {
        let source = Source::new(self.outline.text);
        while let kind @ (TokenKind::Comment | TokenKind::Newline) = self.peek() {
            let (at, mut error) = (self.next_at(), None::<ParseError>);
            match self.tokens.next().and_then(|token| source.get(token)) {
                Some(raw) if kind == TokenKind::Comment => raw.decode_comment(&mut error),
                Some(raw) => raw.decode_newline(&mut error),
                None => {}
            }
            error.map_or(Ok(()), |error| Err(fault(at, error.description())))?;
        }
        Ok(self.peek())
    }

    /// The kind of the next token that is not a space.
    fn peek(&mut self) -> TokenKind {
        self.tokens.next_if(|token| token.kind() == TokenKind::Whitespace);
        self.tokens.peek().map_or(TokenKind::Eof, Token::kind)
    }

    fn take(&mut self, kind: TokenKind) -> Option<Token> {
        (self.peek() == kind).then(|| self.tokens.next())?
    }

    fn next_at(&mut self) -> usize {
        self.peek();
        self.tokens.peek().map_or(self.outline.text.len(), |token| token.span().start())
    }

    fn expected(&mut self, what: &str) -> Fault {
        fault(self.next_at(), format!("expected {what} here"))
    }
}

#[cfg(test)]
mod tests {
    use toml::de::DeTable;

    use super::*;

    /// Every table and value as a line, or nothing if the text is refused.
    fn by_outline(text: &str) -> Option<Vec<String>> {
        fn add(item: Item, path: &str, lines: &mut Vec<String>) -> Option<()> {
            lines.push(format!("{path} {}", show(&item.value().ok()?)));
            let mut children = item.children().unwrap_or_default().into_iter();
            children.try_for_each(|it| add(it, &format!("{path}.{:?}", it.name()), lines))
        }
        let mut lines = Vec::new();
        add(Outline::parse(text).ok()?.root(), "", &mut lines)?;
        lines.sort();
        Some(lines)
    }

    fn by_toml(text: &str) -> Option<Vec<String>> {
        fn add(value: &DeValue, path: &str, lines: &mut Vec<String>) {
            lines.push(format!("{path} {}", show(value)));
            for (name, value) in value.as_table().into_iter().flatten() {
                add(value.get_ref(), &format!("{path}.{:?}", name.get_ref()), lines);
            }
        }
        let mut lines = Vec::new();
        add(&DeValue::Table(DeTable::parse(text).ok()?.into_inner()), "", &mut lines);
        lines.sort();
        Some(lines)
    }

    fn show(value: &DeValue) -> String {
        match value {
            DeValue::Table(_) | DeValue::Array(_) => value.type_str().into(),
            scalar => format!("{scalar:?}"),
        }
    }

    #[test]
    fn agrees_with_the_toml_crate_on_good_and_damaged_files() {
        let mut random = fastrand::Rng::with_seed(11);
        let names = ["a", "b", "\"a\"", "'b'", "\"\\u0061\"", "1", "'é.#'"];
        let values = ["1_0", "-0.5e1", "'x}'", "\"\"\"\n#\"\"\"", "true", "[1, {a = 2},\n]", "{}"];
        let inline = ["{a=1,b.a=2}", "{ a = { b = 1 } , # c\n b = 1979-05-27 07:32:00, \n}"];
        let damage = ["", "{", "}", "]", "=", ",", ".", "\"", "\r", "\n", " x ", "#\u{1}"];
        let (mut accepted, mut refused) = (0, 0);
        for _ in 0..20_000 {
            let mut text = String::new();
            for _ in 0..random.usize(1..5) {
                let path: Vec<_> =
                    (0..random.u8(1..4)).map(|_| random.choice(names).unwrap()).collect();
                let path = path.join(random.choice([".", " . "]).unwrap());
                text += &match random.u8(..4) {
                    0 | 1 => format!("[{path}]"),
                    2 => format!("{path} = {}", random.choice(values).unwrap()),
                    _ => format!("\t{path}={}", random.choice(inline).unwrap()),
                };
                text += random.choice(["\n", "\r\n", " # c\n\n"]).unwrap();
            }
            if random.u8(..3) == 0 {
                let at = text.floor_char_boundary(random.usize(..text.len()));
                let end = text.ceil_char_boundary(at + random.usize(..2));
                text.replace_range(at..end, random.choice(damage).unwrap());
            }
            let expected = by_toml(&text);
            assert_eq!(by_outline(&text), expected, "{text:?}");
            *if expected.is_some() { &mut accepted } else { &mut refused } += 1;
        }
        assert!(accepted > 5000 && refused > 5000, "{accepted} and {refused}");
    }

    #[test]
    fn deep_nesting_is_refused_before_the_stack_runs_out() {
        let Err(Fault(_, problem)) = Outline::parse(&"a={".repeat(1_000_000)) else { panic!() };
        assert_eq!(problem, "tables are nested too deeply");
    }
}
