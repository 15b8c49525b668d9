//! What can be learnt of a store beyond its [`Survey`].

use super::*;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Details {
    /// A file's inode number and time of birth, which outlast a rename and a restart.
    pub inode: Option<(u64, u64)>,
    /// The name in `qemu-img` of the format that it seems to have, unless that is raw.
    pub format: Option<&'static str>,
    pub room: Option<Room>,
}

pub fn details(spec: &Spec, survey: &Survey) -> Details {
    let path = match (&survey.home, survey.kind) {
        (Home::Unborn(path), _) => path.parent().map(PathBuf::from),
        (_, Kind::Passthrough) => {
            let disk = spec.path.metadata().ok().and_then(|m| sysfs::Disk::of_generic(m.rdev()));
            disk.map(|disk| disk.node())
        }
        _ => Some(spec.path.clone()),
    };
    let Some(file) = path.and_then(|path| File::open(path).ok()) else { return Details::default() };
    // Reading ahead would leave pages in the cache, which slow every direct write.
    let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::Random);
    let metadata = file.metadata().ok().filter(|_| survey.kind == Kind::File);
    let inode = metadata.as_ref().filter(|metadata| metadata.is_file()).and_then(|metadata| {
        let born = metadata.created().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
        Some((metadata.ino(), born.as_nanos() as u64))
    });
    Details {
        inode,
        format: survey.bytes.and_then(|bytes| image::format(&file, bytes)),
        room: metadata.and_then(|metadata| Room::of(&file, &metadata)),
    }
}
