//! From one file's YAML to a domain and its tree of descriptors.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use limiter_core::policy::KeyType;
use limiter_core::rule::Registry;

use super::fields::{DESCRIPTOR, FILE, Fields};
use super::limits::LimitReader;
use super::yaml::{self, Item};
use super::{Note, Notes, Switches, metadata};
use crate::envoy::limit::Limits;
use crate::envoy::shown::quoted;
use crate::envoy::tree::{Domain, Id, Level, Location, Node};

pub(super) struct RuleFile {
    pub(super) name: Bytes,
    /// The line of its `domain`.
    pub(super) line: usize,
    pub(super) domain: Domain,
}

struct DescriptorReader<'a> {
    file: &'a Arc<Path>,
    limits: LimitReader<'a>,
}

const NO_DOMAIN: &str = "domain is missing or empty";

/// The top of a file's first document.
pub(super) fn parse(text: &str, notes: &Notes) -> Result<Item, Note> {
    let document = yaml::parse(text)?;
    if let Some(line) = document.ignored_from {
        notes.add(line, "only a file's first document is read, so all from here on is ignored");
    }
    document.root.ok_or_else(|| Note::new(1, NO_DOMAIN))
}

pub(super) fn read(
    file: &Arc<Path>,
    root: &Item,
    registry: &Registry,
    switches: &Switches,
    notes: &Notes,
) -> Result<RuleFile, Note> {
    let fields = Fields::read(root, &FILE, notes)?;
    let name = fields.text("domain")?;
    if name.is_empty() {
        return Err(fields.fault("domain", NO_DOMAIN));
    }
    let mut domain = Domain::new(&name, switches.calendar_months);
    let reader = DescriptorReader {
        file,
        limits: LimitReader { domain: &domain, registry, strategy: switches.strategy.as_deref() },
    };
    domain.root = reader.level(&fields, domain.id)?;
    Ok(RuleFile { name, line: fields.line_of("domain"), domain })
}

/// Refuses `node` if `level` already has a descriptor with its key and value.
pub(super) fn check_is_new(node: &Node, level: &Level) -> Result<(), Note> {
    level.twin_of(node).map_or(Ok(()), |twin| {
        let (key, value, at) = (quoted(&node.key), quoted(&node.value), &twin.at);
        let problem = format!("duplicate descriptor: key {key} and value {value} are also at {at}");
        Err(Note::new(node.at.line, problem))
    })
}

impl DescriptorReader<'_> {
    /// The `descriptors` of a file or of a descriptor.
    fn level(&self, parent: &Fields, parent_id: Id) -> Result<Level, Note> {
        let mut level = Level::default();
        for item in parent.list("descriptors")? {
            let fields = Fields::read(item, &DESCRIPTOR, parent.notes)?;
            let mut node = self.node(&fields, parent_id)?;
            check_is_new(&node, &level)?;
            node.children = self.level(&fields, node.id)?;
            level.add(node);
        }
        Ok(level)
    }

    /// A descriptor without its children.
    fn node(&self, fields: &Fields, parent_id: Id) -> Result<Node, Note> {
        let (key, value) = (fields.text("key")?, fields.text("value")?);
        if key.is_empty() {
            return Err(fields.fault("key", "a descriptor's key is missing or empty"));
        }
        let is_pooled = fields.is_on("share_threshold")?;
        if key.contains(&b'*') {
            fields
                .warn("key", "a * in a key is a wildcard over a request's key and value together");
        } else if is_pooled && !value.contains(&b'*') {
            let problem = "share_threshold needs a value with a * in it";
            return Err(fields.fault("share_threshold", problem));
        }
        for name in ["detailed_metric", "value_to_metric"] {
            if fields.is_on(name).unwrap_or(true) {
                let instead = "`limiterd top` shows the most denied values";
                let reason = "a request's values never become labels";
                fields.warn(name, format!("{name} is ignored, since {reason}; {instead}"));
            }
        }
        Ok(Node {
            id: parent_id.below(&key, &value),
            at: Location { file: self.file.clone(), line: fields.line },
            limits: self.limits(fields)?,
            key_type: key_type(fields)?,
            children: Level::default(),
            key,
            value,
            is_pooled,
        })
    }

    fn limits(&self, fields: &Fields) -> Result<Option<Limits>, Note> {
        let (is_shadow, is_quota) = (fields.is_on("shadow_mode")?, fields.is_on("quota_mode")?);
        let (metadata, limits) = (metadata::read(fields), self.limits.read(fields)?);
        if limits.as_ref().is_none_or(|it| it.list.is_empty()) {
            let has_metadata = !metadata.fields.is_empty();
            let given =
                [("shadow_mode", is_shadow), ("quota_mode", is_quota), ("metadata", has_metadata)];
            for (name, _) in given.into_iter().filter(|(_, is_given)| *is_given) {
                let reason = "this descriptor has no limit, and those below it do not inherit it";
                fields.warn(name, format!("{name} is ignored: {reason}"));
            }
        }
        Ok(limits.map(|limits| Limits { is_shadow, is_quota, metadata, ..limits }))
    }
}

fn key_type(fields: &Fields) -> Result<KeyType, Note> {
    let prefix = |name| {
        let number = |item: &Item| {
            item.scalar()
                .and_then(|it| it.as_str().parse().ok())
                .ok_or_else(|| item.is_not(name, "a whole number"))
        };
        fields.get(name).map(number).transpose()
    };
    let name = fields.text("key_type")?;
    let name = (!name.is_empty()).then(|| String::from_utf8_lossy(&name));
    let key_type =
        KeyType::TEXT.changed(name.as_deref(), prefix("ipv4_prefix")?, prefix("ipv6_prefix")?);
    key_type.map_err(|it| fields.fault("key_type", it))
}
