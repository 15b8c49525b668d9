//! `volume`, `snapshot` and `pool`: clients of the API.

mod text;

use std::fs::File;
use std::io::{Read, read_to_string};
use std::path::PathBuf;
use std::time::Duration;

use axum::http::Method;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::client::Client;
use crate::api::error::{Code, Result};
use crate::api::replies::{Snapshots, VERSION, Volume, Volumes};
use crate::api::requests::{
    self, Growth, Limits, MAX_PAGE, Move, NewGrant, NewSnapshot, NewVolume, Restoration,
    Revocation, Selection,
};
use crate::cli::volumes::{
    Call, Create, Filter, Named, PoolCommand, Settings, SnapshotCommand, VolumeCommand,
};
use crate::failure;
use crate::output::{pretty, print};

const PROGRESS_PERIOD: Duration = Duration::from_millis(100);
/// Far more than a key has, so the target refuses whatever is cut off here.
const MAX_KEY_BYTES: u64 = 4096;

pub fn volume(Call { command, instance, json }: Call<VolumeCommand>) -> failure::Result<()> {
    let client = Client::new(&instance);
    let volume = match command {
        VolumeCommand::Create(create) => client.send(Method::POST, "volumes", &new_volume(create)),
        VolumeCommand::Show(Named { name }) => client.get(&format!("volumes/{name}")),
        VolumeCommand::List(filter) => {
            return show(list_volumes(&client, filter), json, text::volumes);
        }
        VolumeCommand::Grant {
            volume,
            host,
            read_only,
            dhchap_key_file,
            dhchap_ctrl_key_file,
            tls_key_file,
        } => read_key(dhchap_key_file).and_then(|dhchap_key| {
            let (dhchap_ctrl_key, tls_key) =
                (read_key(dhchap_ctrl_key_file)?, read_key(tls_key_file)?);
            act(
                &client,
                &volume,
                "grant",
                &NewGrant { host, read_only, dhchap_key, dhchap_ctrl_key, tls_key },
            )
        }),
        VolumeCommand::Revoke { volume, host } => {
            act(&client, &volume, "revoke", &Revocation { host })
        }
        VolumeCommand::Grow { volume, size } => {
            act(&client, &volume, "grow", &Growth { bytes: size })
        }
        VolumeCommand::Update { volume, settings, remove_label } => {
            let (limits, removed) =
                (limits(&settings), remove_label.into_iter().map(|key| (key, None)));
            let labels = removed
                .chain(settings.label.into_iter().map(|(key, value)| (key, Some(value))))
                .collect();
            client.send(
                Method::PATCH,
                &format!("volumes/{}", volume.name),
                &requests::Update { labels, limits },
            )
        }
        VolumeCommand::Move { volume, pool: Some(pool), rate, .. } => {
            relocate(&client, &volume, &Move { pool, bytes_per_second: rate })
        }
        VolumeCommand::Move { volume, .. } => {
            client.delete(&format!("volumes/{}/move", volume.name))
        }
        VolumeCommand::Restore { volume, from } => {
            act(&client, &volume, "restore", &Restoration { snapshot: from })
        }
        VolumeCommand::Delete { volume, force } => {
            return show(
                client.delete(&format!("volumes/{}?force={force}", volume.name)),
                json,
                text::deleted,
            );
        }
    };
    show(volume, json, text::volume)
}

pub fn snapshot(Call { command, instance, json }: Call<SnapshotCommand>) -> failure::Result<()> {
    let client = Client::new(&instance);
    match command {
        SnapshotCommand::Create { name, volume, label } => {
            let new = NewSnapshot { name, volumes: volume, labels: label.into_iter().collect() };
            show(client.send(Method::POST, "snapshots", &new), json, text::snapshot)
        }
        SnapshotCommand::Show(Named { name }) => {
            show(client.get(&format!("snapshots/{name}")), json, text::snapshot)
        }
        SnapshotCommand::List { filter, volume } => {
            let all = list(&client, "snapshots", (filter, volume), |page: Snapshots| {
                (page.snapshots, page.next, page.incomplete)
            });
            show(
                all.map(|(snapshots, incomplete)| Snapshots {
                    version: VERSION,
                    snapshots,
                    next: None,
                    incomplete,
                }),
                json,
                text::snapshots,
            )
        }
        SnapshotCommand::Delete(Named { name }) => {
            show(client.delete(&format!("snapshots/{name}")), json, text::deleted)
        }
    }
}

pub fn pool(
    Call { command: PoolCommand::List, instance, json }: Call<PoolCommand>,
) -> failure::Result<()> {
    show(Client::new(&instance).get("pools"), json, text::pools)
}

fn show<T: Serialize>(
    outcome: Result<T>,
    json: bool,
    text: fn(&T) -> String,
) -> failure::Result<()> {
    if let (Err(error), true) = (&outcome, json) {
        print(&pretty(&serde_json::json!({"version": VERSION, "error": error})))?;
    }
    let value = outcome?;
    print(&if json { pretty(&value) } else { text(&value) })
}

fn act(client: &Client, volume: &Named, action: &str, body: &impl Serialize) -> Result<Volume> {
    client.send(Method::POST, &format!("volumes/{}/{action}", volume.name), body)
}

fn limits(settings: &Settings) -> Limits {
    Limits { iops: settings.iops, bytes_per_second: settings.bandwidth }
}

fn new_volume(create: Create) -> NewVolume {
    NewVolume {
        name: create.name,
        pool: create.pool,
        bytes: create.size,
        block_size: create.block_size,
        from_snapshot: create.from,
        from_volume: create.from_volume,
        subsystem: create.subsystem,
        read_only: create.read_only,
        limits: limits(&create.settings),
        labels: create.settings.label.into_iter().collect(),
    }
}

fn read_key(file: Option<PathBuf>) -> Result<Option<String>> {
    let read = |file: PathBuf| {
        let text = File::open(&file).and_then(|own| read_to_string(own.take(MAX_KEY_BYTES)));
        let text = text.map(|text| text.trim_start_matches('\u{feff}').into());
        text.map_err(|error| {
            Code::Invalid.because(
                format!("{}: {error}", file.display()),
                "write the output of `nvme gen-dhchap-key` or `nvme gen-tls-key` to that file",
            )
        })
    };
    file.map(read).transpose()
}

fn list_volumes(client: &Client, filter: Filter) -> Result<Volumes> {
    let (volumes, incomplete) = list(client, "volumes", (filter, None), |page: Volumes| {
        (page.volumes, page.next, page.incomplete)
    })?;
    Ok(Volumes { version: VERSION, volumes, next: None, incomplete })
}

/// Of all pages. `open` gives a page's items, where the next begins, and whether it is incomplete.
fn list<P: DeserializeOwned, T>(
    client: &Client,
    path: &str,
    (Filter { pool, label }, volume): (Filter, Option<String>),
    open: impl Fn(P) -> (Vec<T>, Option<String>, bool),
) -> Result<(Vec<T>, bool)> {
    let mut any_incomplete = false;
    let (mut selection, mut all) =
        (Selection { limit: Some(MAX_PAGE), after: None, pool, volume, label }, Vec::new());
    loop {
        let query = serde_urlencoded::to_string(&selection).expect("it has no nested value");
        let (items, incomplete);
        (items, selection.after, incomplete) = open(client.get(&format!("{path}?{query}"))?);
        all.extend(items);
        any_incomplete |= incomplete;
        if selection.after.is_none() {
            return Ok((all, any_incomplete));
        }
    }
}

/// The bar is drawn only on a terminal.
fn relocate(client: &Client, named: &Named, request: &Move) -> Result<Volume> {
    let mut volume = act(client, named, "move", request)?;
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left");
    let bar = ProgressBar::new(volume.bytes).with_style(style.expect("it is well formed"));
    while let Some(moving) = &volume.moving {
        bar.set_position(moving.done_bytes);
        std::thread::sleep(PROGRESS_PERIOD);
        volume = client.get(&format!("volumes/{}", volume.uuid))?;
    }
    bar.finish_and_clear();
    if volume.pool == request.pool {
        return Ok(volume);
    }
    let cut_short = || {
        Code::Unavailable.because(
            "a restart cut the move short, and the volume is where it was",
            "run this again",
        )
    };
    Err(volume.move_error.unwrap_or_else(cut_short))
}
