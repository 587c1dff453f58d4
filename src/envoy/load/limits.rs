//! Reads a descriptor's `rate_limit` or `rate_limits`.

use std::collections::BTreeMap;

use bytes::Bytes;
use itertools::Itertools;
use limiter_core::rule::{Registry, Values};

use super::Note;
use super::fields::{Fields, LIMIT, REPLACED};
use super::scalar::{Meaning, number};
use super::yaml::{Field, Item, Value};
use crate::envoy::limit::{CountDenied, Limit, Limits, MAX_LIMITS};
use crate::envoy::shown::{plain, quoted};
use crate::envoy::tree::Domain;
use crate::envoy::unit::Unit;

pub(super) struct LimitReader<'a> {
    pub(super) domain: &'a Domain,
    pub(super) registry: &'a Registry,
    /// The strategy for limits that are given by a `unit`, in place of the original's fixed windows.
    pub(super) strategy: Option<&'a str>,
}

impl LimitReader<'_> {
    /// The limits of a descriptor, without the settings that stand beside them.
    pub(super) fn read(&self, descriptor: &Fields) -> Result<Option<Limits>, Note> {
        match (&*descriptor.layers("rate_limit"), descriptor.get("rate_limits")) {
            ([], None) => Ok(None),
            ([], Some(_)) => self.list(descriptor).map(Some),
            ([last, earlier @ ..], None) => self.layered(descriptor, last, earlier).map(Some),
            _ => Err(descriptor.fault("rate_limits", "give rate_limit or rate_limits, not both")),
        }
    }

    /// In the original, a `rate_limit` keeps what it does not set from one that it overrides. If that
    /// makes no valid limit, it stands alone, as YAML's own rules have it.
    fn layered(&self, descriptor: &Fields, last: &Item, earlier: &[&Item]) -> Result<Limits, Note> {
        let read = |map| Fields::read(map, &LIMIT, descriptor.notes);
        let (mut fields, mut kept) = (read(last)?, Vec::new());
        for layer in earlier.iter().flat_map(|map| read(map)) {
            kept.extend(fields.inherit(layer));
        }
        if !kept.is_empty()
            && let Ok(limits) = self.single(&fields)
        {
            let kept = kept.join(" and ");
            descriptor.warn("rate_limit", format!("this keeps {kept} from the one it overrides"));
            return Ok(limits);
        }
        self.single(&read(last)?)
    }

    fn single(&self, fields: &Fields) -> Result<Limits, Note> {
        let name = fields.text("name")?;
        let replaces = replaces(fields, &name)?;
        let list = match fields.is_on("unlimited")? {
            true => check_unlimited(fields).map(|()| Vec::new())?,
            false => vec![Limit { name, ..self.limit(fields)? }],
        };
        Ok(Limits { list, replaces, ..Limits::default() })
    }

    fn list(&self, descriptor: &Fields) -> Result<Limits, Note> {
        let (entries, mut limits) = (descriptor.list("rate_limits")?, Limits::default());
        if !(1..=MAX_LIMITS).contains(&entries.len()) {
            let problem = format!("rate_limits takes 1 to {MAX_LIMITS}, got {}", entries.len());
            return Err(descriptor.fault("rate_limits", problem));
        }
        for entry in entries {
            let Limits { mut list, replaces, .. } =
                self.single(&Fields::read(entry, &LIMIT, descriptor.notes)?)?;
            let mut limit =
                list.pop().ok_or_else(|| entry.fault("unlimited cannot be in a list"))?;
            if limit.count_denied != CountDenied::Always {
                limit.count_denied = CountDenied::Never;
            }
            if !limit.name.is_empty() {
                limit.set_apart(&plain(&limit.name));
            }
            limits.list.push(limit);
            limits.replaces.extend(replaces);
        }
        // A bucket's usage carries over to any window, so its policy does not say which it has.
        let shared: Vec<_> = limits.list.iter().map(|it| it.policy.clone()).duplicates().collect();
        for limit in limits.list.iter_mut().filter(|it| shared.contains(&it.policy)) {
            limit.set_apart(&format!("{}s", limit.rule.window().as_secs_f64()));
        }
        match entries.iter().zip(&limits.list).duplicates_by(|(_, limit)| &limit.policy).next() {
            Some((entry, _)) => Err(entry.fault(
                "two limits in a list with the same strategy and window need different names",
            )),
            None => Ok(limits),
        }
    }

    fn limit(&self, fields: &Fields) -> Result<Limit, Note> {
        let (unit, strategy) = (fields.text("unit")?, fields.text("strategy")?);
        let mut limit = match (unit.is_empty(), strategy.is_empty()) {
            (_, true) if fields.get("config").is_some() => {
                return Err(fields.fault("config", "config needs a strategy"));
            }
            (true, true) => {
                let problem = "a rate_limit needs a unit, a strategy or unlimited";
                return Err(fields.fault("unit", problem));
            }
            (false, true) => self.per_unit(fields, &unit)?,
            (true, false) if fields.get("requests_per_unit").is_none() => {
                let name = String::from_utf8_lossy(&strategy);
                let values = config(fields, |it| self.registry.has_option(&name, it))?;
                let rule = self.registry.rule_of(&name, &values);
                let rule = rule.map_err(|it| fields.fault("strategy", it))?;
                if rule.leases() {
                    let problem = format!(
                        "{name} cannot be used here, since Envoy would never release a lease"
                    );
                    return Err(fields.fault("strategy", problem));
                }
                Limit::with_strategy(&self.domain.name, rule)
            }
            (_, false) => {
                let problem = "a strategy takes config, not unit or requests_per_unit";
                return Err(fields.fault("strategy", problem));
            }
        };
        if let Some(counts) = fields.switch("count_denied")? {
            limit.count_denied = if counts { CountDenied::Always } else { CountDenied::Never };
        }
        Ok(limit)
    }

    fn per_unit(&self, fields: &Fields, unit: &[u8]) -> Result<Limit, Note> {
        let unit = Unit::named(unit).ok_or_else(|| {
            let problem = format!("bad unit {}; the units are {}", quoted(unit), Unit::names());
            fields.fault("unit", problem)
        })?;
        let (requests, is_on_calendar) = (
            requests(fields)?,
            self.domain.has_calendar_months && unit.calendar_period().is_some(),
        );
        let limit = match self.strategy.filter(|_| !is_on_calendar) {
            None => Limit::per_unit(self.domain, requests, unit),
            Some(name) => {
                self.registry.rule_allowing(name, requests, unit.length).map(|rule| Limit {
                    units: Some((unit, None)),
                    count_denied: CountDenied::IfStated,
                    ..Limit::with_strategy(&self.domain.name, rule)
                })
            }
        };
        limit.map_err(|it| fields.fault("unit", it))
    }
}

fn check_unlimited(fields: &Fields) -> Result<(), Note> {
    if Unit::named(&fields.text("unit")?).is_some() {
        return Err(fields.fault("unit", "an unlimited rate_limit takes no unit"));
    }
    if let Some(name) = ["strategy", "config"].into_iter().find(|it| fields.get(it).is_some()) {
        return Err(fields.fault(name, format!("an unlimited rate_limit takes no {name}")));
    }
    for name in ["unit", "requests_per_unit", "count_denied"] {
        if fields.get(name).is_some() {
            fields.warn(name, format!("{name} is ignored, since the rate_limit is unlimited"));
        }
    }
    Ok(())
}

fn requests(fields: &Fields) -> Result<u32, Note> {
    const NAME: &str = "requests_per_unit";
    let Some(item) = fields.get(NAME) else {
        fields.warn(NAME, format!("with no {NAME} the limit is 0, which denies every hit"));
        return Ok(0);
    };
    let scalar = item.scalar();
    let as_written = scalar.and_then(|it| it.as_str().replace('_', "").parse::<u32>().ok());
    let count = match scalar.map(|it| it.meaning()) {
        Some(Meaning::Whole(count)) => u32::try_from(count).ok(),
        _ => as_written,
    };
    let count = count
        .ok_or_else(|| item.is_not(NAME, &format!("a whole number from 0 to {}", u32::MAX)))?;
    if as_written.is_some_and(|it| it != count) {
        fields.warn(NAME, format!("a leading 0 makes a number octal, so {NAME} is {count}"));
    }
    Ok(count)
}

fn replaces(fields: &Fields, own_name: &Bytes) -> Result<Vec<Bytes>, Note> {
    let name = |entry: &Item| match Fields::read(entry, &REPLACED, fields.notes)?.text("name")? {
        name if name.is_empty() => Err(entry.fault("replaces has an empty name")),
        name if name == own_name => Err(entry.fault("replaces names this limit itself")),
        name => Ok(name),
    };
    fields.list("replaces")?.iter().map(name).collect()
}

fn config<'a>(fields: &Fields<'a>, is_option: impl Fn(&str) -> bool) -> Result<Values, Note> {
    let mut values = Values::default();
    let Some(config) = fields.get("config") else { return Ok(values) };
    let Value::Map(settings) = &config.value else {
        return Err(config.is_not("config", "a map of names to values"));
    };
    // The original has no `config`, so here a field's own value wins over that of a `<<` anywhere.
    let (merged, own): (Vec<_>, Vec<_>) = settings.iter().partition(|it| it.merged_at.is_some());
    let name_of = |field: &'a Field| field.name.scalar().map_or("", |it| it.as_str());
    if let Some(field) = own.iter().duplicates_by(|it| name_of(it)).next() {
        return Err(field
            .name
            .fault(format!("{} is given twice", quoted(name_of(field).as_bytes()))));
    }
    let winners: BTreeMap<_, _> =
        merged.into_iter().chain(own).map(|it| (name_of(it), &it.value)).collect();
    for (name, value) in winners {
        let kind = if is_option(name) { "text" } else { "a number" };
        let text =
            value.scalar().ok_or_else(|| value.is_not(&quoted(name.as_bytes()), kind))?.as_str();
        let number = match (text.parse(), number(text)) {
            _ if is_option(name) => None,
            (Ok(decimal), _) | (_, Meaning::Fraction(decimal)) => Some(decimal),
            (_, Meaning::Whole(whole)) => Some(whole as f64),
            _ => None,
        };
        match number {
            Some(number) => values.numbers.push((name.into(), number)),
            None => values.add_text(name, text, is_option(name)).map_err(|it| value.fault(it))?,
        }
    }
    Ok(values)
}
