//! From files to a [`Config`].

mod field;
mod host;
mod include;
mod namespace;
mod rate;
mod subsystem;
mod unique;

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use controller::limits::MAX_ANA_GROUP;
use controller::{AnaState, Limits, Referral, Transport};
use field::{Field, Result, Section};
pub use include::Skipped;
use nvme::{Nqn, Nsid};

use crate::*;

const MAX_FILE_BYTES: u64 = 8 << 20;

/// Reads a file, and the drop-in files and keys that it names.
pub fn load(file: &Path) -> Result<Config> {
    Ok(Reader::new().load(file)?.config)
}

/// `file` is for messages, and the base of relative paths.
pub fn parse(text: &str, file: &Path) -> Result<Config> {
    Ok(Reader::new().parse(text, file)?.config)
}

/// Reads a configuration, and tells more of it than [`load`] does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reader {
    offline: bool,
    tolerant: bool,
}

/// A configuration, and what was noticed in it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Loaded {
    pub config: Config,
    pub warnings: Vec<Diagnostic>,
    pub skipped: Vec<Skipped>,
    /// By subsystem and namespace ID.
    pub options: HashMap<(Nqn, Nsid), Options>,
    included: HashSet<PathBuf>,
}

impl From<Config> for Loaded {
    fn from(config: Config) -> Self {
        let (warnings, skipped, options, included) = Default::default();
        Self { config, warnings, skipped, options, included }
    }
}

/// What the reading of subsystems needs to know, and what it finds beside them.
struct Notes {
    offline: bool,
    warnings: Vec<Diagnostic>,
    options: Vec<(Location, (Nqn, Nsid), Options)>,
}

impl Reader {
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads no key file. The result then has no keys, and must not be served.
    pub fn offline(self) -> Self {
        Self { offline: true, ..self }
    }

    /// Skips an included file that has a mistake, instead of failing.
    pub fn tolerant(self) -> Self {
        Self { tolerant: true, ..self }
    }

    pub fn load(self, file: &Path) -> Result<Loaded> {
        self.parse(&read_text(file)?, file)
    }

    /// `file` is for messages, and the base of relative paths.
    pub fn parse(self, text: &str, file: &Path) -> Result<Loaded> {
        let root = yaml::parse(text, file)?;
        let top = Section::new(&root, keys::TOP)?;
        let mut notes = Notes { offline: self.offline, warnings: Vec::new(), options: Vec::new() };
        let mut loaded = Loaded::from(main_file(&top, &mut notes)?);
        for file in top.read("include", include::list)?.unwrap_or_default() {
            match include::read(&file, &loaded.config.listeners, &mut notes) {
                Ok(subsystems) => {
                    loaded.config.subsystems.extend(subsystems);
                    loaded.included.insert(file);
                }
                Err(reason) if self.tolerant => loaded.skipped.push(Skipped { file, reason }),
                Err(reason) => return Err(reason),
            }
        }
        while let Err(reason) = unique::check(&loaded.config) {
            if self.tolerant { loaded.skip(reason)? } else { Err(reason)? }
        }
        let served = |at: &Location| *at.file == *file || loaded.included.contains(&*at.file);
        notes.options.retain(|(location, ..)| served(location));
        loaded.options = notes.options.into_iter().map(|(_, name, own)| (name, own)).collect();
        Ok(Loaded { warnings: notes.warnings, ..loaded })
    }
}

fn main_file(top: &Section, notes: &mut Notes) -> Result<Config> {
    let listeners = top.each("listen", keys::LISTENER, listener)?;
    if listeners.is_empty() {
        return Err(top.need("listen").error("`listen` is empty", "add `- address: ...`"));
    }
    let subsystems =
        top.each("subsystems", keys::SUBSYSTEM, |s| subsystem::read(&s, &listeners, notes))?;
    let referral =
        |s: Section| endpoint(&s).map(|(transport, address)| Referral { transport, address });
    Ok(Config {
        listeners,
        subsystems,
        referrals: top.each("referrals", keys::REFERRAL, referral)?,
        state_dir: top.read("state_dir", Field::path)?.unwrap_or(DEFAULT_STATE_DIR.into()),
        engine: top.read("engine", engine)?.unwrap_or_default(),
        metrics: top.get("metrics").map(metrics).transpose()?,
    })
}

/// UTF-8, or UTF-16 with a byte-order mark, as Windows editors save it.
pub(crate) fn read_text(file: &Path) -> Result<String> {
    let refuse =
        |cause: String, cure| Diagnostic::new(format!("{}: {cause}", file.display()), cure);
    let mut bytes = Vec::new();
    std::fs::File::open(file)
        .and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            refuse(error.to_string(), "check the path, and that this user may read it")
        })?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(refuse(
            "the file is larger than 8 MiB".into(),
            "check the path, or split it with `include`",
        ));
    }
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>())
            .ok()
    };
    let text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.into()).ok(),
    };
    text.filter(|text| !text.contains('\0'))
        .ok_or_else(|| refuse("the file is not text".into(), "save it as UTF-8"))
}

fn endpoint(section: &Section) -> Result<(Transport, SocketAddr)> {
    let transport =
        section.read("transport", |field| field.choice(&[Transport::Rdma, Transport::Tcp]))?;
    let field = section.need("address");
    let mut address = field.parse(parse_address)?;
    if let Some(port) = section.read("port", Field::number)? {
        if field.text()?.parse::<SocketAddr>().is_ok_and(|written| written.port() != port) {
            return Err(
                field.error("`address` and `port` name different ports", "keep one of them")
            );
        }
        address.set_port(port);
    }
    Ok((transport.unwrap_or(Transport::Rdma), address))
}

fn listener(section: Section) -> Result<Listener> {
    let (transport, address) = endpoint(&section)?;
    let mut listener = Listener::new(transport, address);
    listener.name = section.read("name", Field::text)?.map_or(listener.name, String::from);
    listener.tos = section.read("tos", Field::number)?;
    for (group, state) in section.read("ana", Field::table)?.into_iter().flatten() {
        let group = group.parse().ok().filter(|group| (1..=MAX_ANA_GROUP).contains(group));
        let cure = format!("use a number from 1 to {MAX_ANA_GROUP}");
        let group = group.ok_or_else(|| state.error("this is not an ANA group", cure))?;
        listener.ana.insert(
            group,
            state.choice(&[AnaState::Optimized, AnaState::NonOptimized, AnaState::Inaccessible])?,
        );
    }
    Ok(Listener { location: Some(section.location), ..listener })
}

fn engine(field: Field) -> Result<Engine> {
    let (section, usual) = (field.section(keys::ENGINE)?, Limits::default());
    let cpus = |field: Field| match field.is_list() {
        true => parse_cpus(&field.list(Field::text)?.join(",")).map_err(|cure| field.invalid(cure)),
        false => field.parse(parse_cpus),
    };
    let number =
        |name, usual| section.read(name, Field::number).map(|number| number.unwrap_or(usual));
    Ok(Engine {
        cpus: section.read("cpus", cpus)?,
        memory: section.read("memory", Field::size)?,
        no_shared_receives: section.read("shared_receive_queues", Field::flag)? == Some(false),
        limits: Limits {
            max_queues_per_host: number("max_queues_per_host", usual.max_queues_per_host.into())?
                as u16,
            max_controllers: number("max_controllers", usual.max_controllers)?,
            max_controllers_per_host: number(
                "max_controllers_per_host",
                usual.max_controllers_per_host,
            )?,
            max_pending_queues: number("max_pending_queues", usual.max_pending_queues)?,
        },
        location: Some(field.location.clone()),
    })
}

fn metrics(field: Field) -> Result<SocketAddr> {
    let cure = |_| "write an address and a port, such as 127.0.0.1:9420".into();
    field.section(keys::METRICS)?.need("listen").parse(|text| text.parse().map_err(cure))
}
