//! Each call of the API. The OpenAPI document is made from these.

use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::{Extension, Json, Router};
use catalog::volumes::check_nqn;
use utoipa::openapi::{ContentBuilder, InfoBuilder, OpenApi, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::error::{Code, Error, Result};
use super::extract::{Body, MAX_BODY_BYTES, Path, Query};
use super::replies::{
    Deleted, Pools, Snapshot, Snapshots, VERSION, Volume, Volumes, resolve_wildcards,
};
use super::requests::{
    Deletion, Growth, Move, Named, NewGrant, NewSnapshot, NewVolume, Restoration, Revocation,
    Selection, Update,
};
use super::service::Service;

/// A move that takes longer is answered with its progress.
const MOVE_PATIENCE: Duration = Duration::from_millis(500);

const ERRORS: [(&str, &str); 6] = [
    ("400", "`invalid`"),
    ("403", "`forbidden`"),
    ("404", "`not_found`"),
    ("409", "`already_exists`, `in_use`, `conflict`, `no_room`, `no_reflinks` or `cancelled`"),
    ("413", "`too_large`"),
    ("503", "`busy`, `pending` or `unavailable`"),
];

type Caller = Extension<Service>;

fn parts() -> (Router, OpenApi) {
    OpenApiRouter::new()
        .routes(routes!(list_pools))
        .routes(routes!(list_volumes, create_volume))
        .routes(routes!(show_volume, update_volume, delete_volume))
        .routes(routes!(grant_volume))
        .routes(routes!(revoke_volume))
        .routes(routes!(grow_volume))
        .routes(routes!(move_volume, cancel_move))
        .routes(routes!(restore_volume))
        .routes(routes!(list_snapshots, create_snapshot))
        .routes(routes!(show_snapshot, delete_snapshot))
        .split_for_parts()
}

pub fn document() -> OpenApi {
    let mut document = parts().1;
    let about = "Volumes and snapshots. A call that succeeds is durable, and may be repeated.";
    document.info = InfoBuilder::new()
        .title("nvmeofd")
        .version(VERSION.to_string())
        .description(Some(about))
        .build();
    let items = document.paths.paths.values_mut();
    for operation in items
        .flat_map(|own| [&mut own.get, &mut own.post, &mut own.patch, &mut own.delete])
        .flatten()
    {
        operation.tags = None;
        for (status, codes) in ERRORS {
            let content =
                ContentBuilder::new().schema(Some(Ref::from_schema_name("Error"))).build();
            let response =
                ResponseBuilder::new().description(codes).content("application/json", content);
            operation.responses.responses.insert(status.into(), response.build().into());
        }
    }
    document
}

/// Each request needs its caller's [`Service`] as an extension.
pub fn router() -> Router {
    let cure = "/v1/openapi.json describes each call";
    (parts().0.route("/v1/openapi.json", axum::routing::get(async || Json(document()))))
        .fallback(async move || Code::NotFound.because("there is no such call", cure))
        .method_not_allowed_fallback(async move || {
            Code::WrongMethod.because("that path does not take this method", cure)
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

fn reply(mut volume: Volume) -> Json<Volume> {
    resolve_wildcards(std::slice::from_mut(&mut volume));
    Json(volume)
}

fn made(is_new: bool) -> StatusCode {
    if is_new { StatusCode::CREATED } else { StatusCode::OK }
}

/// Lists the pools, with their room
#[utoipa::path(get, path = "/v1/pools", responses((status = OK, description = "All of them", body = Pools)))]
async fn list_pools(caller: Caller) -> Result<Json<Pools>> {
    let pools =
        caller.ask(async |volumes| Ok(volumes.pools().into_iter().map(Into::into).collect()));
    Ok(Json(Pools { version: VERSION, pools: pools.await? }))
}

/// Lists volumes, in the order of their names
#[utoipa::path(get, path = "/v1/volumes", params(Selection), responses((status = OK, description = "A page", body = Volumes)))]
async fn list_volumes(caller: Caller, Query(selection): Query<Selection>) -> Result<Json<Volumes>> {
    let selection = selection.parse()?;
    let page = caller.ask(async move |volumes| {
        let (page, has_more) = volumes.list(&selection);
        Ok((Vec::from_iter(page.into_iter().map(Volume::from)), has_more, volumes.is_incomplete()))
    });
    let (mut volumes, has_more, incomplete) = page.await?;
    resolve_wildcards(&mut volumes);
    let next =
        volumes.last().filter(|_| has_more).map(|last| format!("{}~{}", last.name, last.uuid));
    Ok(Json(Volumes { version: VERSION, volumes, next, incomplete }))
}

/// Makes an empty volume, or a clone
#[utoipa::path(post, path = "/v1/volumes", request_body = NewVolume, responses(
    (status = CREATED, description = "It is new", body = Volume),
    (status = OK, description = "The same call has made it before", body = Volume),
))]
async fn create_volume(
    caller: Caller,
    Body(new): Body<NewVolume>,
) -> Result<(StatusCode, Json<Volume>)> {
    let made_now =
        caller.change(format!("volume create {} in {}", new.name, new.pool), async |volumes| {
            let (volume, is_new) = volumes.create(new.into()).await?;
            Ok((volume.into(), is_new))
        });
    made_now.await.map(|(volume, is_new)| (made(is_new), reply(volume)))
}

/// Shows a volume
#[utoipa::path(get, path = "/v1/volumes/{name}", params(Named), responses((status = OK, description = "The volume", body = Volume)))]
async fn show_volume(caller: Caller, Path(Named { name }): Path<Named>) -> Result<Json<Volume>> {
    caller.ask(async move |volumes| Ok(volumes.show(&name).await?.into())).await.map(reply)
}

/// Changes a volume's labels or limits
#[utoipa::path(patch, path = "/v1/volumes/{name}", params(Named), request_body = Update, responses((status = OK, description = "The volume", body = Volume)))]
async fn update_volume(
    caller: Caller,
    Path(Named { name }): Path<Named>,
    Body(Update { labels, limits }): Body<Update>,
) -> Result<Json<Volume>> {
    let updated = caller.change(format!("volume update {name}"), async move |volumes| {
        Ok(volumes.update(&name, labels.into_iter().collect(), limits.into()).await?.into())
    });
    updated.await.map(reply)
}

/// Deletes a volume, but not its snapshots or clones
#[utoipa::path(delete, path = "/v1/volumes/{name}", params(Named, Deletion), responses((status = OK, description = "There is none now", body = Deleted)))]
async fn delete_volume(
    caller: Caller,
    Path(Named { name }): Path<Named>,
    Query(Deletion { force }): Query<Deletion>,
) -> Result<Json<Deleted>> {
    let what = format!("volume delete {name}{}", if force { " by force" } else { "" });
    let deleted = caller.change(what, async move |volumes| {
        Ok(Deleted { version: VERSION, existed: volumes.delete(&name, force).await?, name })
    });
    deleted.await.map(Json)
}

/// Lets a host use a volume
#[utoipa::path(post, path = "/v1/volumes/{name}/grant", params(Named), request_body = NewGrant, responses((status = OK, description = "The volume, with what the host needs to connect", body = Volume)))]
async fn grant_volume(
    caller: Caller,
    Path(Named { name }): Path<Named>,
    Body(grant): Body<NewGrant>,
) -> Result<Json<Volume>> {
    let grant = grant.parse()?;
    let what = format!("volume grant {name} {}", grant.nqn);
    caller
        .change(what, async move |volumes| Ok(volumes.grant(&name, grant).await?.into()))
        .await
        .map(reply)
}

/// Takes a volume from a host
#[utoipa::path(post, path = "/v1/volumes/{name}/revoke", params(Named), request_body = Revocation, responses((status = OK, description = "No write of that host lands from now on", body = Volume)))]
async fn revoke_volume(
    caller: Caller,
    Path(Named { name }): Path<Named>,
    Body(Revocation { host }): Body<Revocation>,
) -> Result<Json<Volume>> {
    let host = check_nqn(&host)?;
    let what = format!("volume revoke {name} {host}");
    caller
        .change(what, async move |volumes| Ok(volumes.revoke(&name, &host).await?.into()))
        .await
        .map(reply)
}

/// Makes a volume larger
#[utoipa::path(post, path = "/v1/volumes/{name}/grow", params(Named), request_body = Growth, responses((status = OK, description = "The volume", body = Volume)))]
async fn grow_volume(
    caller: Caller,
    Path(Named { name }): Path<Named>,
    Body(Growth { bytes }): Body<Growth>,
) -> Result<Json<Volume>> {
    let what = format!("volume grow {name} to {bytes} bytes");
    caller
        .change(what, async move |volumes| Ok(volumes.grow(&name, bytes).await?.into()))
        .await
        .map(reply)
}

/// Moves a volume to another pool
///
/// Repeating it while the move is under way sets a new limit.
#[utoipa::path(post, path = "/v1/volumes/{name}/move", params(Named), request_body = Move, responses(
    (status = OK, description = "It is in that pool", body = Volume),
    (status = ACCEPTED, description = "Read the volume until `moving` is null; then `pool` or `move_error` tells", body = Volume),
))]
async fn move_volume(
    caller: Caller,
    Path(Named { name }): Path<Named>,
    Body(Move { pool, bytes_per_second }): Body<Move>,
) -> Result<(StatusCode, Json<Volume>)> {
    let (what, own, destination) =
        (format!("volume move {name} to {pool}"), name.clone(), pool.clone());
    let moved = caller.change(what, async move |volumes| {
        Ok(volumes.relocate(&own, &pool, bytes_per_second).await?.0.into())
    });
    let under_way = async {
        loop {
            tokio::time::sleep(MOVE_PATIENCE).await;
            let name = name.clone();
            let volume: Volume =
                caller.ask(async move |volumes| Ok(volumes.show(&name).await?.into())).await?;
            if volume.moving.as_ref().is_some_and(|own| own.pool == destination) {
                return Ok::<_, Error>(volume);
            }
        }
    };
    let volume: Volume = tokio::select! {
        volume = moved => volume?,
        volume = under_way => volume?,
    };
    Ok((if volume.moving.is_some() { StatusCode::ACCEPTED } else { StatusCode::OK }, reply(volume)))
}

/// Cancels a move
#[utoipa::path(delete, path = "/v1/volumes/{name}/move", params(Named), responses((status = OK, description = "No move is under way; `pool` tells where the volume is", body = Volume)))]
async fn cancel_move(caller: Caller, Path(Named { name }): Path<Named>) -> Result<Json<Volume>> {
    let what = format!("volume move {name}, cancel");
    caller
        .change(what, async move |volumes| Ok(volumes.cancel_move(&name).await?.into()))
        .await
        .map(reply)
}

/// Gives a volume that no host is using the contents of one of its snapshots
#[utoipa::path(post, path = "/v1/volumes/{name}/restore", params(Named), request_body = Restoration, responses((status = OK, description = "The volume", body = Volume)))]
async fn restore_volume(
    caller: Caller,
    Path(Named { name }): Path<Named>,
    Body(Restoration { snapshot }): Body<Restoration>,
) -> Result<Json<Volume>> {
    let what = format!("volume restore {name} from {snapshot}");
    caller
        .change(what, async move |volumes| Ok(volumes.restore(&name, &snapshot).await?.into()))
        .await
        .map(reply)
}

/// Lists snapshots, in the order of their names
#[utoipa::path(get, path = "/v1/snapshots", params(Selection), responses((status = OK, description = "A page", body = Snapshots)))]
async fn list_snapshots(
    caller: Caller,
    Query(selection): Query<Selection>,
) -> Result<Json<Snapshots>> {
    let selection = selection.parse()?;
    let page = caller.ask(async move |volumes| {
        let (page, has_more) = volumes.snapshots(&selection);
        Ok((
            Vec::from_iter(page.into_iter().map(Snapshot::from)),
            has_more,
            volumes.is_incomplete(),
        ))
    });
    let (snapshots, has_more, incomplete) = page.await?;
    let next =
        snapshots.last().filter(|_| has_more).map(|last| format!("{}~{}", last.name, last.uuid));
    Ok(Json(Snapshots { version: VERSION, snapshots, next, incomplete }))
}

/// Takes a snapshot, which holds every write that was acknowledged before the call
#[utoipa::path(post, path = "/v1/snapshots", request_body = NewSnapshot, responses(
    (status = CREATED, description = "It is new", body = Snapshot),
    (status = OK, description = "The same call has made it before", body = Snapshot),
))]
async fn create_snapshot(
    caller: Caller,
    Body(new): Body<NewSnapshot>,
) -> Result<(StatusCode, Json<Snapshot>)> {
    let what = format!("snapshot create {} of {}", new.name, new.volumes.join(", "));
    let made_now = caller.change(what, async move |volumes| {
        let (snapshot, is_new) = volumes.take_snapshot(&new.name, &new.volumes, new.labels).await?;
        Ok((made(is_new), Json(snapshot.into())))
    });
    made_now.await
}

/// Shows a snapshot
#[utoipa::path(get, path = "/v1/snapshots/{name}", params(Named), responses((status = OK, description = "The snapshot", body = Snapshot)))]
async fn show_snapshot(
    caller: Caller,
    Path(Named { name }): Path<Named>,
) -> Result<Json<Snapshot>> {
    caller.ask(async move |volumes| Ok(Json(volumes.show_snapshot(&name)?.into()))).await
}

/// Deletes a snapshot, but not its clones
#[utoipa::path(delete, path = "/v1/snapshots/{name}", params(Named), responses((status = OK, description = "There is none now", body = Deleted)))]
async fn delete_snapshot(
    caller: Caller,
    Path(Named { name }): Path<Named>,
) -> Result<Json<Deleted>> {
    let deleted = caller.change(format!("snapshot delete {name}"), async move |volumes| {
        Ok(Deleted { version: VERSION, existed: volumes.delete_snapshot(&name).await?, name })
    });
    deleted.await.map(Json)
}
