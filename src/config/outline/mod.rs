//! The outline of a TOML file: which tables hold which names, and where in the text each value is.
//!
//! The `toml` crate's own tree takes 60 times a file's size, which is gigabytes for a million
//! overrides. This takes about 40 bytes a name, and copies no text. Only the nesting is worked out
//! here; tokens, names and values are all read by the `toml` crates.

mod parser;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt::Display;

use limiter_core::text::Quoted;
use toml::de::DeValue;
use toml_parser::lexer::TokenKind;
use toml_parser::{ParseError, Source};

/// No setting comes near this, and reading a value takes many times its size.
const MAX_VALUE_BYTES: u32 = 4096;
/// The number of the table that is the whole file. As a link to another node it means none.
const ROOT: u32 = 0;

/// What is wrong, and the byte at which.
#[derive(Debug)]
pub(super) struct Fault(pub(super) usize, pub(super) String);

impl Fault {
    /// The error for people, given the `name` and the `text` of its file.
    pub(super) fn in_file(self, name: impl Display, text: &str) -> anyhow::Error {
        let line = text.bytes().take(self.0).filter(|byte| *byte == b'\n').count() + 1;
        anyhow::anyhow!("{name}:{line}: {}", self.1)
    }
}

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
    /// As `a` in `[[a]]`. It is a list, whose items are tables with no names.
    ListOfHeaders,
    /// The same, as `a` in `a = [{ b = 1 }]`.
    InlineList,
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
        parser::fill(Self { text, nodes })
    }

    pub(super) fn root(&self) -> Item<'_> {
        Item { outline: self, node: &self.nodes[ROOT as usize] }
    }

    /// The name that starts at the byte `at`, without its quotes and escapes.
    fn name(&self, at: usize) -> Result<Cow<'a, str>, Fault> {
        let (rest, mut name, mut error) = (Source::new(&self.text[at..]), Cow::default(), None);
        let Some(raw) = rest.lex().next().and_then(|token| rest.get(token)) else {
            return Ok(name);
        };
        raw.decode_key(&mut name, &mut error);
        let Some::<ParseError>(error) = error else { return Ok(name) };
        Err(fault(
            at,
            format!("{} is not a valid name: {}", Quoted(raw.as_str()), error.description()),
        ))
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
        self.held().filter(|_| !self.is_list_of_tables())
    }

    /// Its items, if it is a list that starts with a table.
    pub(super) fn tables(self) -> Option<Vec<Item<'a>>> {
        self.held().filter(|_| self.is_list_of_tables())
    }

    fn is_list_of_tables(self) -> bool {
        use Origin::*;
        matches!(self.node.content, Content::Table { origin: ListOfHeaders | InlineList, .. })
    }

    fn held(self) -> Option<Vec<Item<'a>>> {
        let Content::Table { last_child, .. } = self.node.content else { return None };
        let node = |number| (number != ROOT).then(|| &self.outline.nodes[number as usize]);
        let backwards = std::iter::successors(node(last_child), |it| node(it.previous_sibling));
        let mut children: Vec<_> = backwards.map(|node| Item { node, ..self }).collect();
        children.reverse();
        Some(children)
    }

    /// Shows each string of an array, with the byte that it starts at. They are read one at a time, since
    /// there may be a million.
    pub(super) fn for_each_string(
        self,
        mut show: impl FnMut(usize, &str) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        use TokenKind::*;
        let misfit = |at| {
            fault(at, format!("{} must be a list of strings, such as [\"a\", \"b\"]", self.name()))
        };
        let Content::Value { start, end } = self.node.content else {
            return Err(misfit(self.at()));
        };
        let source = Source::new(&self.outline.text[start as usize..end as usize]);
        let mut before = None;
        for token in source.lex().filter(|it| !matches!(it.kind(), Whitespace | Newline | Comment))
        {
            let (at, kind) = (start as usize + token.span().start(), token.kind());
            let is_string = |kind: TokenKind| kind.encoding().is_some();
            match (before.replace(kind), kind) {
                (None, LeftSquareBracket) | (Some(RightSquareBracket), Eof) => {}
                (Some(LeftSquareBracket | Comma), RightSquareBracket) => {}
                (Some(before), Comma | RightSquareBracket) if is_string(before) => {}
                (Some(LeftSquareBracket | Comma), _) if is_string(kind) => {
                    let (mut text, mut error) = (Cow::default(), None::<ParseError>);
                    _ = source.get(token).map(|raw| raw.decode_scalar(&mut text, &mut error));
                    error.map_or_else(
                        || show(at, &text),
                        |error| Err(fault(at, error.description())),
                    )?;
                }
                _ => return Err(misfit(at)),
            }
        }
        Ok(())
    }

    /// Its value. Tables come back empty, since those are read through `children` and `tables`.
    pub(super) fn value(self) -> Result<DeValue<'a>, Fault> {
        let Content::Value { start, end } = self.node.content else {
            return Ok(match self.is_list_of_tables() {
                true => DeValue::Array(Default::default()),
                false => DeValue::Table(Default::default()),
            });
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
