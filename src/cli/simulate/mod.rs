//! `simulate`: its flags, its inputs, and where its reports go.

mod charts;
mod html;
mod json;
mod notes;
mod scenarios;
mod tables;
mod text;

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use indicatif::ProgressBar;
use jiff::tz::TimeZone;
use limiter_core::rule::Registry;
use maud::DOCTYPE;

use super::progress;
use crate::simulate::{Field, Format, Input, Logs, Places, ProxyFormat, Zone};

const STANDARD_INPUT: &str = "-";

#[derive(clap::Args)]
pub(super) struct Simulate {
    /// Access logs, plain or gzipped, which are merged by time. With none, or -, it reads standard input
    #[arg(value_name = "LOG")]
    files: Vec<PathBuf>,
    #[command(flatten, next_help_heading = "Limits")]
    limits: scenarios::Limits,
    /// How the lines are written
    #[arg(long, value_enum, ignore_case = true, default_value_t = FormatName::Combined, help_heading = "Logs")]
    format: FormatName,
    /// Where jsonl, csv or w3c has a value, such as time=ts,ip=client.addr. The names are time, ip, method, host, path,
    /// request, cost and header.NAME
    #[arg(long, value_name = "NAME=FIELD", value_parser = place, value_delimiter = ',', help_heading = "Logs")]
    field: Vec<(Field, String)>,
    /// What separates the columns of csv: one character, or tab
    #[arg(long, default_value = ",", value_parser = delimiter, help_heading = "Logs")]
    delimiter: u8,
    /// The zone of times that have no offset, such as UTC or Europe/Berlin
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get, help_heading = "Logs")]
    time_zone: Option<TimeZone>,
    /// How late a line may be, and still be put in time order
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration, help_heading = "Logs")]
    reorder: Duration,
    /// Print JSON
    #[arg(long, help_heading = "Report")]
    json: bool,
    /// Write a page with charts too
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    html: Option<PathBuf>,
    /// How many keys to list
    #[arg(long, value_name = "COUNT", default_value_t = 10, help_heading = "Report")]
    top: usize,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatName {
    /// The default of nginx, Apache and Traefik; the common format too
    #[value(alias = "common")]
    Combined,
    /// A JSON object on each line, as Caddy writes
    #[value(alias = "json")]
    Jsonl,
    /// With a first line that names the columns
    Csv,
    /// The default of Envoy or of Istio
    Envoy,
    /// AWS's Application Load Balancer
    Alb,
    /// With a #Fields line, as IIS and CloudFront write
    W3c,
    /// HAProxy's option httplog
    Haproxy,
}

impl Simulate {
    pub(super) fn run(self, registry: &Registry) -> anyhow::Result<()> {
        let (job, format) = (self.limits.job(self.html.is_some(), registry)?, self.format()?);
        self.spare_the_inputs()?;
        let (inputs, reading) = self.open()?;
        let names: Vec<_> = inputs.iter().map(|it| it.name.clone()).collect();
        let mut working = None;
        let outcome = job.run(
            Logs {
                inputs,
                format,
                places: Places(self.field.clone()),
                zone: self.zone(),
                reorder: self.reorder.into(),
            },
            registry,
            || {
                reading.finish_and_clear();
                working = Some(progress::spinner("trying other limits"));
            },
        )?;
        drop(working);

        for skip in &outcome.remarks.named_skips {
            _ = writeln!(io::stderr(), "limiterd: {skip}");
        }
        // A page that cannot be written must not cost the printed report, nor a closed pipe the page.
        let written = self.html.as_ref().map_or(Ok(()), |path| {
            let page = html::page(&outcome, &names, self.top)?;
            fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))
        });
        let printed = match self.json {
            true => writeln!(io::stdout(), "{}", json::report(&outcome, self.top)),
            false => write!(io::stdout(), "{}", text::report(&outcome, self.top)),
        };
        written.and(printed.map_err(Into::into))
    }

    fn format(&self) -> anyhow::Result<Format> {
        let format = match self.format {
            FormatName::Combined => Format::Combined,
            FormatName::Jsonl => Format::Jsonl,
            FormatName::Csv => Format::Csv { delimiter: self.delimiter },
            FormatName::W3c => Format::W3c,
            FormatName::Envoy => Format::Proxy(ProxyFormat::ENVOY),
            FormatName::Alb => Format::Proxy(ProxyFormat::ALB),
            FormatName::Haproxy => Format::Proxy(ProxyFormat::HAPROXY),
        };
        let has_names = !matches!(format, Format::Combined | Format::Proxy(_));
        ensure!(has_names || self.field.is_empty(), "--field needs --format jsonl, csv or w3c");
        Ok(format)
    }

    fn zone(&self) -> Zone {
        match (&self.time_zone, self.format) {
            (Some(zone), _) => Zone::Known(zone.clone()),
            (None, FormatName::W3c) => Zone::Known(TimeZone::UTC),
            (None, FormatName::Haproxy) => Zone::AssumedUtc,
            (None, _) => Zone::Unknown,
        }
    }

    /// `--html *.log` would write over the first log, so a file that is there must be an earlier page.
    fn spare_the_inputs(&self) -> anyhow::Result<()> {
        let Some(path) = self.html.as_ref().filter(|path| path.is_file()) else { return Ok(()) };
        let is_named_as_page = path
            .extension()
            .is_some_and(|it| ["html", "htm"].iter().any(|page| it.eq_ignore_ascii_case(page)));
        let is_input =
            self.files.iter().any(|it| fs::canonicalize(it).ok() == fs::canonicalize(path).ok());
        let mut start = Vec::new();
        File::open(path)?.take(DOCTYPE.0.len() as u64).read_to_end(&mut start)?;
        let is_expendable = is_named_as_page || DOCTYPE.0.as_bytes().starts_with(&start);
        ensure!(
            is_expendable && !is_input,
            "--html would write over {}, which is not a page",
            path.display()
        );
        Ok(())
    }

    /// The inputs, and the bar that reading them moves.
    fn open(&self) -> anyhow::Result<(Vec<Input>, ProgressBar)> {
        let mut paths: Vec<&Path> = self.files.iter().map(PathBuf::as_path).collect();
        if paths.is_empty() {
            ensure!(!io::stdin().is_terminal(), "name a log to read, or send one through a pipe");
            paths.push(STANDARD_INPUT.as_ref());
        }
        let piped = paths.iter().filter(|path| **path == STANDARD_INPUT).count();
        ensure!(piped <= 1, "standard input can be read only once");
        let sizes = paths
            .iter()
            .map(|path| fs::metadata(path).ok().filter(|it| it.is_file()).map(|it| it.len()));
        let bar = match sizes.sum() {
            Some(total) => progress::bytes("reading", total),
            None => progress::endless_bytes("reading"),
        };
        // All are open at once, and a month of hourly logs is more than the usual limit allows.
        crate::server::raise_descriptor_limit();
        let open = |path: &Path| {
            let (name, bytes): (_, Box<dyn Read>) = match path == STANDARD_INPUT {
                true => ("standard input".into(), Box::new(io::stdin())),
                false => {
                    let file = File::open(path)
                        .with_context(|| format!("cannot read {}", path.display()))?;
                    (path.display().to_string(), Box::new(file))
                }
            };
            anyhow::Ok(Input { name, bytes: Box::new(bar.wrap_read(bytes)) })
        };
        Ok((paths.into_iter().map(open).collect::<Result<_, _>>()?, bar))
    }
}

fn place(text: &str) -> Result<(Field, String), String> {
    let parts = text.split_once('=').filter(|(_, place)| !place.trim().is_empty());
    let (name, place) = parts.ok_or("it must be NAME=FIELD, such as time=ts")?;
    Ok((name.trim().to_ascii_lowercase().parse()?, place.trim().into()))
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("it must be one ASCII character other than a quote, or tab"),
    }
}
