//! What each subcommand does.

use std::path::Path;

use clap::CommandFactory;
use config::{Reader, printable};

use crate::admin::{Request, client};
use crate::cli::{Cli, Command, Instance, Role};
use crate::failure::{Failure, Result};
use crate::output::{pretty, print};
use crate::upgrade::{self, Succession};
use crate::view::{Notice, Report};
use crate::{api, check, doctor, logging, quick, selftest, serve, view, volume_commands};

pub fn run(cli: Cli) -> Result<()> {
    match cli.command {
        Command::Serve(arguments) => {
            let succession = match cli.upgrade_role {
                None => Succession::None,
                Some(Role::Successor) => Succession::successor()?,
                Some(Role::Relay) => match upgrade::relay()? {
                    Some(fallback) => fallback,
                    None => return Ok(()),
                },
            };
            let failed = succession.reporter();
            let config = match &arguments.config {
                Some(file) => Reader::new().tolerant().load(file).map_err(Failure::from),
                None => quick::config(&arguments.quick),
            };
            let config = config.inspect_err(&failed)?;
            let log = logging::logger(cli.log_level, cli.log_format);
            serve::run(config, arguments.config, succession, log, failed)
        }
        Command::Volume(call) => volume_commands::volume(call),
        Command::Snapshot(call) => volume_commands::snapshot(call),
        Command::Pool(call) => volume_commands::pool(call),
        Command::Upgrade { instance, json } => upgrade::command(&instance, json),
        Command::Openapi => print(&pretty(&api::document())),
        Command::Check { file, offline } => print(&check::command(&file, offline)?),
        Command::Status { instance, json } => {
            let status = client::status(&instance)?;
            print(&if json { pretty(&status) } else { view::tables(&status) })
        }
        Command::Top { instance, interval, count, json } => {
            view::top(&instance, interval, count, json)
        }
        Command::Reload { instance, dry_run, force, strict, json } => {
            show_reload(client::reload(&instance, dry_run, force), strict, json)
        }
        Command::Drain { instance, listener, timeout, undo } => {
            ask(&instance, Request::Drain { listeners: listener, timeout, undo })
        }
        Command::Confirm { instance, nqn, nsid } => {
            ask(&instance, Request::Confirm { nqn: nqn.to_string(), nsid })
        }
        Command::Doctor { file, json } => examine(file.as_deref(), json),
        Command::Selftest(arguments) => {
            let report = selftest::run(&arguments)?;
            print(&if arguments.json { pretty(&report) } else { report.to_string() })?;
            report.verdict()
        }
        Command::SelftestTarget => selftest::serve(),
        Command::Import { source } => {
            let imported = config::import::import(&source)?;
            imported.left_out.iter().for_each(|note| eprintln!("not carried over: {note}"));
            print(&imported.yaml)
        }
        Command::Schema => print(&pretty(&config::schema())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "nvmeofd", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
        Command::Manuals { folder } => {
            clap_mangen::generate_to(Cli::command(), &folder).map_err(|error| {
                Failure::failed(
                    format!("cannot write to {}: {error}", folder.display()),
                    "create the folder",
                )
            })
        }
    }
}

fn ask(instance: &Instance, request: Request) -> Result<()> {
    print_lines(&client::lines(instance, &request)?)
}

fn print_lines(lines: &[String]) -> Result<()> {
    print(&lines.iter().map(|line| printable(line) + "\n").collect::<String>())
}

fn show_reload(outcome: Result<Report>, strict: bool, json: bool) -> Result<()> {
    if let (Err(failure), true) = (&outcome, json) {
        let errors = failure.errors.iter().cloned().map(|(cause, cure)| Notice { cause, cure });
        print(&pretty(&Report { errors: errors.collect(), ..Report::new() }))?;
    }
    let report = outcome?;
    if json {
        print(&pretty(&report))?;
    } else {
        report
            .warnings
            .iter()
            .for_each(|notice| eprintln!("warning: {}", printable(&notice.to_string())));
        print_lines(&report.lines())?;
    }
    let errors: Vec<_> = report.not_served.into_iter().map(|own| (own.cause, own.cure)).collect();
    if strict && !errors.is_empty() { Err(Failure { status: 1, errors }) } else { Ok(()) }
}

fn examine(file: Option<&Path>, json: bool) -> Result<()> {
    let loaded = file.map(|file| Reader::new().load(file)).transpose()?;
    let findings = doctor::examine_loaded(loaded);
    print(&match json {
        true => pretty(&serde_json::json!({"version": 1, "findings": findings})),
        false => findings.iter().map(|finding| format!("{finding}\n")).collect(),
    })?;
    let sound = findings.iter().all(|finding| finding.level != doctor::Level::Error);
    if sound { Ok(()) } else { Err(Failure { status: 1, errors: Vec::new() }) }
}
