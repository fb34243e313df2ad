//! How many owners a store has had, in an extended attribute of its file. A copy that is written over the file
//! leaves the attribute as it is, which gives it away. Without such attributes, it passes for the original.

use std::path::Path;

#[cfg(any(target_os = "linux", target_os = "macos"))]
const NAME: &str = "user.mqttstash.runs";

/// 0 if the file has no tag of this store.
#[cfg(any(target_os = "linux", target_os = "macos"))]
pub fn read(path: &Path, store_id: &str) -> u64 {
    let mut tag = [0; 128];
    let length = rustix::fs::getxattr(path, NAME, &mut tag[..]).unwrap_or(0);
    let runs = str::from_utf8(&tag[..length]).ok().and_then(|tag| tag.strip_prefix(store_id));
    runs.and_then(|runs| runs.trim().parse().ok()).unwrap_or(0)
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
pub fn write(path: &Path, store_id: &str, runs: u64) {
    let tag = format!("{store_id} {runs}");
    rustix::fs::setxattr(path, NAME, tag.as_bytes(), rustix::fs::XattrFlags::empty()).ok();
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub fn read(_: &Path, _: &str) -> u64 {
    0
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub fn write(_: &Path, _: &str, _: u64) {}
