//! Working out a TOML file's nesting from its tokens, with TOML's rules for defining a name twice.

use std::iter::Peekable;

use limiter_core::text::Quoted;
use limiter_core::{Hashed, Index};
use toml_parser::lexer::{Lexer, Token, TokenKind};
use toml_parser::{ParseError, Source};

use super::{Content, Fault, Node, Origin, Outline, ROOT, fault};

/// Room for a million overrides with a dozen numbers each.
const MAX_NAMES: usize = 16_000_000;
/// How deep inline tables may nest, since they are read by recursion.
const MAX_DEPTH: usize = 16;
/// TOML forbids this, though the `toml` crate lets some of it pass.
pub(super) const INTO_LIST: &str = "a dotted name cannot add to a list of tables";

/// Adds every name in its text to an `outline` that has only its root.
pub(super) fn fill(outline: Outline) -> Result<Outline, Fault> {
    let tokens = Source::new(outline.text).lex().peekable();
    let mut parser = Parser { outline, tokens, index: Index::default() };
    parser.file().map(|()| parser.outline)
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
                Some(bracket) => section = self.header(bracket)?,
                None => self.entry(section, 0)?,
            }
            if !matches!(self.peek(), TokenKind::Comment | TokenKind::Newline | TokenKind::Eof) {
                return Err(self.expected("the end of the line"));
            }
        }
        Ok(())
    }

    /// Reads what follows the first `bracket` of `[a.b]` or `[[a.b]]`. Returns that table.
    fn header(&mut self, bracket: Token) -> Result<u32, Fault> {
        let is_list = self.take_twin(bracket);
        let (parent, name_at) = self.path(ROOT, Origin::Implied)?;
        let end = self.take(TokenKind::RightSquareBracket).ok_or_else(|| self.expected("`]`"))?;
        if !is_list {
            return self.table(parent, name_at, Origin::Header);
        }
        self.take_twin(end).then_some(()).ok_or_else(|| self.expected("`]]`"))?;
        let list = self.table(parent, name_at, Origin::ListOfHeaders)?;
        self.add(list, name_at, Content::Table { last_child: ROOT, origin: Origin::Header })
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
        if self.take(TokenKind::LeftCurlyBracket).is_some() {
            let inline = self.table(parent, name_at, Origin::Inline)?;
            return self.inline_table(inline, depth);
        }
        let (start, bracket) = (self.next_at(), self.take(TokenKind::LeftSquareBracket));
        if bracket.is_some() && self.skip_blank_lines()? == TokenKind::LeftCurlyBracket {
            let list = self.table(parent, name_at, Origin::InlineList)?;
            return self.inline_tables(list, depth);
        }
        let value = self.value(start, bracket)?;
        match self.find_or_add(parent, name_at, value)? {
            (_, true) => Ok(()),
            (_, false) => Err(fault(name_at, "duplicate key")),
        }
    }

    /// Reads what follows the `[` of `[{ a = 1 }, { a = 2 }]` into `list`.
    fn inline_tables(&mut self, list: u32, depth: usize) -> Result<(), Fault> {
        while self.skip_blank_lines()? != TokenKind::RightSquareBracket {
            let at = self.next_at();
            self.take(TokenKind::LeftCurlyBracket).ok_or_else(|| self.expected("`{` or `]`"))?;
            let item =
                self.add(list, at, Content::Table { last_child: ROOT, origin: Origin::Inline })?;
            self.inline_table(item, depth)?;
            if self.skip_blank_lines()? != TokenKind::RightSquareBracket {
                self.take(TokenKind::Comma).ok_or_else(|| self.expected("`,` or `]`"))?;
            }
        }
        self.tokens.next();
        Ok(())
    }

    /// Reads what follows the `{` of `{ a = 1 }` into the table `inline`.
    fn inline_table(&mut self, inline: u32, depth: usize) -> Result<(), Fault> {
        if depth == MAX_DEPTH {
            return Err(fault(self.next_at(), "tables are nested too deeply"));
        }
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

    /// Passes over any other value, and gives its place. Its opening `bracket`, if any, has been taken.
    fn value(&mut self, start: usize, bracket: Option<Token>) -> Result<Content, Fault> {
        use TokenKind::*;
        let (mut end, mut open) =
            (bracket.map(|it| it.span().end()), usize::from(bracket.is_some()));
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
            (Content::Table { origin: ListOfHeaders, .. }, ListOfHeaders) => {}
            (Content::Table { origin: ListOfHeaders, last_child }, Implied) => {
                return Ok(*last_child);
            }
            (Content::Table { origin: earlier @ Implied, .. }, Header | Dotted) => {
                *earlier = origin
            }
            (Content::Table { origin: ListOfHeaders, .. }, Dotted) => {
                return Err(fault(name_at, INTO_LIST));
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
        let (name, outline) = (self.outline.name(name_at)?, &self.outline);
        let hash = Hashed::new(&*name).hash ^ Hashed::new(&parent.to_le_bytes()).hash;
        let is_same = |node: &Node| {
            node.parent == parent && outline.name(node.name_at as usize).is_ok_and(|it| it == name)
        };
        if let Some(found) = self.index.find(hash, |number| is_same(&outline.nodes[number])) {
            return Ok((found as u32, false));
        }
        let number = self.add(parent, name_at, content)?;
        self.index.fit(number as usize);
        self.index.insert(hash, number as usize);
        Ok((number, true))
    }

    fn add(&mut self, parent: u32, name_at: usize, content: Content) -> Result<u32, Fault> {
        let (number, outline) = (self.outline.nodes.len(), &mut self.outline);
        if number > MAX_NAMES {
            return Err(fault(name_at, format!("a file can hold at most {MAX_NAMES} names")));
        }
        let previous_sibling = match &mut outline.nodes[parent as usize].content {
            Content::Table { last_child, .. } => std::mem::replace(last_child, number as u32),
            Content::Value { .. } => ROOT,
        };
        outline.nodes.push(Node { name_at: name_at as u32, parent, previous_sibling, content });
        Ok(number as u32)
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

    /// Takes a second `bracket`, if one comes straight after it.
    fn take_twin(&mut self, bracket: Token) -> bool {
        self.tokens.next_if(|next| next.kind() == bracket.kind()).is_some()
    }

    fn next_at(&mut self) -> usize {
        self.peek();
        self.tokens.peek().map_or(self.outline.text.len(), |token| token.span().start())
    }

    fn expected(&mut self, what: &str) -> Fault {
        let at = self.next_at();
        match self.outline.text[at..].lines().next().filter(|rest| !rest.is_empty()) {
            Some(rest) => fault(at, format!("expected {what}, not {}", Quoted(rest))),
            None => fault(at, format!("expected {what} before the end of the line")),
        }
    }
}
