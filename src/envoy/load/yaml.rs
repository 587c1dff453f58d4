//! YAML text as a tree of items with their lines, read as gopkg.in/yaml.v2 reads it for the original.
//!
//! serde's crates differ from that on repeated names, `<<`, empty values and numbers, so this reads the parser's events.
//! The safe port of libyaml would match its syntax best, but panics on some input, so the parser is granit-parser.

use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use foldhash::HashMap;
use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::Note;
use super::scalar::Scalar;

const MAX_DEPTH: usize = 250;
/// What aliases may add to a file. It is more than the original allows, and stops a few lines from
/// standing for gigabytes.
const MAX_ALIASED_BYTES: usize = 64 << 20;
/// What an item counts for against that, besides its text.
const ITEM_BYTES: usize = 32;
const MAX_REREAD_BYTES: usize = 32 << 20;

/// Clones share their contents, so an alias copies nothing.
#[derive(Clone)]
pub(super) struct Item {
    pub(super) line: usize,
    pub(super) value: Value,
}

#[derive(Clone)]
pub(super) enum Value {
    Scalar(Scalar),
    List(Rc<[Item]>),
    /// A map's fields, in the order in which the original applies them. A name may come more than once.
    Map(Rc<[Field]>),
}

#[derive(Clone)]
pub(super) struct Field {
    pub(super) name: Item,
    pub(super) value: Item,
    /// The line of the `<<` that brought it here, if one did.
    pub(super) merged_at: Option<usize>,
}

pub(super) struct Document {
    /// `None` if the file holds nothing.
    pub(super) root: Option<Item>,
    /// Where more follows the first document.
    pub(super) ignored_from: Option<usize>,
}

/// What an item comes to with its aliases written out.
#[derive(Clone, Copy, Default)]
struct Size {
    bytes: usize,
    depth: usize,
}

struct EventReader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, (Value, Size)>,
    aliased_bytes: usize,
}

pub(super) fn parse(text: &str) -> Result<Document, Note> {
    parse_as_it_is(text).or_else(|fault| parse_as_it_is(&with_spaced_comments(text).ok_or(fault)?))
}

/// The original takes a comment with no space before it, as in `"ann"# a partner`, and the parser
/// does not. Gives `text` with those spaces, or `None` if none is missing.
fn with_spaced_comments(text: &str) -> Option<String> {
    let mut spaced = text.to_owned();
    // The parser stops at the first, so each costs a pass over the text.
    for _ in 0..MAX_REREAD_BYTES / text.len().max(1) {
        let fault = parser(&spaced).find_map(Result::err);
        let fault = fault.filter(|it| matches!(it.kind(), ErrorKind::CommentNotSeparated));
        let Some(at) = fault.and_then(|it| it.marker().byte_offset()) else { break };
        spaced = [spaced.get(..at)?, spaced.get(at..)?].join(" ");
    }
    (spaced.len() > text.len()).then_some(spaced)
}

fn parse_as_it_is(text: &str) -> Result<Document, Note> {
    let mut reader =
        EventReader { parser: parser(text), anchors: HashMap::default(), aliased_bytes: 0 };
    let root = reader.next_document()?;
    // The original stops reading here, so not even a fault in the rest may refuse the file.
    let rest = reader.next_document().map(|item| item.map(|it| it.line));
    Ok(Document { root, ignored_from: rest.unwrap_or_else(|fault| Some(fault.line)) })
}

/// Whether the first document is a map with one of these names. `text` may be cut short.
pub(super) fn has_top_name(text: &str, names: &[&str]) -> bool {
    let (mut depth, mut is_name) = (0, true);
    for (event, _) in parser(text).map_while(Result::ok) {
        if depth == 1 && event.is_node() {
            if is_name && event.scalar().is_some_and(|(text, _)| names.contains(&text)) {
                return true;
            }
            is_name = !is_name;
        }
        match event {
            Event::SequenceStart { .. } if depth == 0 => break,
            Event::MappingStart { .. } | Event::SequenceStart { .. } => depth += 1,
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => depth -= 1,
            Event::DocumentEnd { .. } => break,
            _ => {}
        }
    }
    false
}

fn parser(text: &str) -> Parser<'_, StrInput<'_>> {
    let options = granit_parser::options! {
        block_scalar_eof_without_line_feed: true,
        block_scalar_indent_at_least_one: true,
        bom_inside_document_as_content: true,
    };
    Parser::new_from_str_with_options(text, options)
}

impl EventReader<'_> {
    /// The next document that is not empty.
    fn next_document(&mut self) -> Result<Option<Item>, Note> {
        while let Some(next) = self.parser.peek() {
            if !next.map_err(syntax)?.0.is_node() {
                self.parser.next();
            } else if let Some((item, _)) = self.item()?.filter(|(item, _)| !item.is_null()) {
                return Ok(Some(item));
            }
        }
        Ok(None)
    }

    /// The next item, or `None` at the end of a list or a map. The parser bounds the recursion.
    fn item(&mut self) -> Result<Option<(Item, Size)>, Note> {
        let Some((event, span)) = self.parser.next().transpose().map_err(syntax)? else {
            return Ok(None);
        };
        let (line, mut size) = (span.start.line(), Size { bytes: ITEM_BYTES, depth: 1 });
        let value = match &event {
            Event::Scalar { value, style, tag, .. } => {
                size.bytes += value.len();
                Value::Scalar(scalar(value, *style, tag.as_deref(), line)?)
            }
            Event::SequenceStart { .. } => Value::List(self.contents(&mut size)?.into()),
            Event::MappingStart { .. } => Value::Map(fields(self.contents(&mut size)?)?.into()),
            Event::Alias { anchor_id, .. } => self.alias(*anchor_id, &mut size, line)?,
            _ => return Ok(None),
        };
        if size.depth > MAX_DEPTH {
            return Err(too_deep(line));
        }
        self.anchors.extend(event.anchor_id().map(|id| (id, (value.clone(), size))));
        Ok(Some((Item { line, value }, size)))
    }

    fn contents(&mut self, size: &mut Size) -> Result<Vec<Item>, Note> {
        let mut items = Vec::new();
        while let Some((item, inner)) = self.item()? {
            *size =
                Size { bytes: size.bytes + inner.bytes, depth: size.depth.max(inner.depth + 1) };
            items.push(item);
        }
        Ok(items)
    }

    fn alias(&mut self, anchor: usize, size: &mut Size, line: usize) -> Result<Value, Note> {
        let Some((value, anchored)) = self.anchors.get(&anchor) else {
            return Err(Note::new(line, "this alias is inside the anchor that it names"));
        };
        (*size, self.aliased_bytes) = (*anchored, self.aliased_bytes + anchored.bytes);
        if self.aliased_bytes > MAX_ALIASED_BYTES {
            let limit = bytesize::ByteSize(MAX_ALIASED_BYTES as u64);
            return Err(Note::new(line, format!("aliases add more than the limit of {limit}")));
        }
        Ok(value.clone())
    }
}

/// Pairs a map's items up, and puts the fields of each `<<` in its place.
fn fields(items: Vec<Item>) -> Result<Vec<Field>, Note> {
    let mut fields = Vec::with_capacity(items.len() / 2);
    for (name, value) in itertools::Itertools::tuples(items.into_iter()) {
        if !name.scalar().is_some_and(|it| it.is_bare && it.text == "<<") {
            fields.push(Field { name, value, merged_at: None });
            continue;
        }
        let maps =
            if let Value::List(maps) = &value.value { maps } else { std::slice::from_ref(&value) };
        // The first map of a list wins, so it goes last.
        for map in maps.iter().rev().filter(|it| !it.is_null()) {
            let Value::Map(merged) = &map.value else {
                return Err(Note::new(name.line, "<< takes a map, or a list of maps"));
            };
            fields
                .extend(merged.iter().map(|it| Field { merged_at: Some(name.line), ..it.clone() }));
        }
    }
    Ok(fields)
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>, line: usize) -> Result<Scalar, Note> {
    let kind = tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default());
    if kind.as_deref() == Some("binary") {
        let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
        let bytes = bytes.map_err(|_| Note::new(line, "a !!binary value must be base64"))?;
        return Ok(Scalar { text: bytes.into(), is_bare: false });
    }
    let is_bare = kind.map_or(matches!(style, ScalarStyle::Plain { .. }), |kind| {
        matches!(&*kind, "null" | "bool" | "int" | "float" | "merge")
    });
    Ok(Scalar { text: Bytes::copy_from_slice(text.as_bytes()), is_bare })
}

fn syntax(error: ScanError) -> Note {
    let line = error.marker().line().max(1);
    match error.kind() {
        ErrorKind::UnknownAnchor | ErrorKind::MissingAnchorOrAliasName => Note::new(
            line,
            "a value that starts with * is an alias, and this names no anchor; put a wildcard in quotes",
        ),
        ErrorKind::RecursionLimitExceeded => too_deep(line),
        _ => Note::new(line, format!("this is not valid YAML: {}", error.info())),
    }
}

fn too_deep(line: usize) -> Note {
    Note::new(line, format!("lists and maps are nested past the limit of {MAX_DEPTH}"))
}

impl Item {
    pub(super) fn scalar(&self) -> Option<&Scalar> {
        if let Value::Scalar(scalar) = &self.value { Some(scalar) } else { None }
    }

    pub(super) fn is_null(&self) -> bool {
        self.scalar().is_some_and(Scalar::is_null)
    }

    /// A fault in it.
    pub(super) fn fault(&self, problem: impl ToString) -> Note {
        Note::new(self.line, problem)
    }

    /// Says that `what` must be as `wanted` describes, and what it is instead.
    pub(super) fn is_not(&self, what: &str, wanted: &str) -> Note {
        let got = match &self.value {
            Value::Scalar(scalar) if scalar.is_null() => "nothing".into(),
            Value::Scalar(scalar) => crate::envoy::shown::quoted(&scalar.text),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a map".into(),
        };
        self.fault(format!("{what} must be {wanted}, got {got}"))
    }
}
