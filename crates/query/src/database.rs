//! Opening a DuckDB within the machine's or the container's memory.

use std::sync::Arc;

use duck::Database;
use model::error::Result;
use process::memory::Memory;
use process::scratch::SpillFolder;

/// There are fewer threads than cores where each would have less memory than this.
const PER_THREAD_AT_LEAST: usize = 160 << 20;

pub fn bytes(count: u64) -> usize {
    count.try_into().unwrap_or(usize::MAX)
}

pub fn total() -> usize {
    bytes(Memory::measure().total)
}

pub fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(total() / PER_THREAD_AT_LEAST).max(1)
}

/// A database with these limits, which spills into `spill` or not at all. `settings` come last.
pub fn open_limited(
    path: Option<&str>,
    limit: usize,
    spill: Option<&SpillFolder>,
    settings: &[(&str, &str)],
) -> Result<Arc<Database>> {
    let (limit, threads) = (format!("{limit}B"), threads().to_string());
    let folder = spill.map(|spill| spill.path().to_string_lossy()).unwrap_or_default();
    let room = spill.and_then(SpillFolder::room).map(|room| format!("{room}B"));
    let mut all = vec![("memory_limit", limit.as_str()), ("threads", &threads), ("temp_directory", &folder)];
    all.extend(room.as_deref().map(|room| ("max_temp_directory_size", room)));
    Database::open(path, &[&all, settings].concat())
}
