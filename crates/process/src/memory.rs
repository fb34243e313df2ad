//! How much memory this process may use: that of the machine, or less if a control group limits it, as in a container.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use systemstat::{Platform, System};

/// Taken for a machine that does not tell.
const UNKNOWN_MACHINE: u64 = 4 << 30;

static CHOSEN: AtomicU64 = AtomicU64::new(u64::MAX);

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memory {
    pub total: u64,
    /// What no program has taken. The cache of files counts, as the system gives it up.
    pub available: u64,
}

impl Memory {
    /// From now on, counts as if a container had this limit.
    pub fn limit_to(bytes: u64) {
        CHOSEN.store(bytes, Ordering::Relaxed);
    }

    pub fn measure() -> Self {
        static GROUPS: OnceLock<Vec<PathBuf>> = OnceLock::new();
        let groups =
            GROUPS.get_or_init(|| group_folders(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo")));
        let machine = System::new().memory().map(|found| (found.total.as_u64(), found.free.as_u64()));
        let (total, available) = machine.unwrap_or((UNKNOWN_MACHINE, UNKNOWN_MACHINE));
        let found = Self { total, available }.within(groups);
        match CHOSEN.load(Ordering::Relaxed) {
            total if total < found.total => {
                Self { total, available: found.available.min(total.saturating_sub(used_by_process())) }
            }
            _ => found,
        }
    }

    fn within(mut self, groups: &[PathBuf]) -> Self {
        for group in groups {
            // Version 2 has the first two, and throttles a group at the second. Without a limit they hold "max".
            let limits = ["memory.max", "memory.high", "memory.limit_in_bytes"]
                .map(|name| read(group.join(name)).trim().parse::<u64>().ok());
            let statistics = read(group.join("memory.stat"));
            // Version 1 also tells the limit of parents that a container cannot see.
            let inherited = figure(&statistics, "hierarchical_memory_limit");
            let Some(limit) = limits.into_iter().chain([inherited]).flatten().min() else { continue };
            let sum =
                |names: [&str; 2]| names.iter().filter_map(|name| figure(&statistics, name)).sum::<u64>();
            let by_group = sum(["anon", "shmem"]).max(sum(["total_rss", "total_shmem"]));
            // Some sandboxes keep no statistics.
            let used = if by_group > 0 { by_group } else { used_by_process() };
            self.total = self.total.min(limit);
            self.available = self.available.min(limit.saturating_sub(used));
        }
        self
    }
}

/// Empty if there is no such file.
fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The number on the line that begins with `name`.
fn figure(lines: &str, name: &str) -> Option<u64> {
    let mut words =
        lines.lines().map(str::split_whitespace).find(|words| words.clone().next() == Some(name))?;
    words.nth(1)?.parse().ok()
}

fn used_by_process() -> u64 {
    figure(&read("/proc/self/status"), "RssAnon:").unwrap_or(0) << 10
}

/// The folders of this process's memory groups and of their parents, from Linux's two tables.
fn group_folders(memberships: &str, mounts: &str) -> Vec<PathBuf> {
    let has_memory = |list: &str| list.split(',').any(|controller| controller == "memory");
    let of_mount = |line: &str| {
        let (mount, file_system) = line.split_once(" - ")?;
        let mut paths =
            mount.split(' ').skip(3).map(|path| path.replace("\\040", " ").replace("\\134", "\\"));
        let (root, mount_point) = (paths.next()?, PathBuf::from(paths.next()?));
        let is_version_2 = match file_system.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => true,
            ["cgroup", _, options] if has_memory(options) => false,
            _ => return None,
        };
        let group = memberships.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            (if is_version_2 { controllers.is_empty() } else { has_memory(controllers) }).then_some(group)
        })?;
        // A container may have only its own group mounted.
        let below = Path::new(group).strip_prefix(root).unwrap_or(Path::new(""));
        Some(below.ancestors().map(|group| mount_point.join(group)).collect::<Vec<_>>())
    };
    mounts.lines().filter_map(of_mount).flatten().collect()
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    const MACHINE: Memory = Memory { total: 1000, available: 900 };

    fn limited(memberships: &str, root: &str, file_system: &str, files: &[(&str, &str)]) -> (u64, u64) {
        let folder = tempfile::Builder::new().prefix("a b").tempdir().unwrap();
        for (name, content) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        let mount_point = folder.path().to_str().unwrap().replace(' ', "\\040");
        let mounts = format!(
            "1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:9 {root} {mount_point} rw shared:4 - {file_system}\n"
        );
        let memory = MACHINE.within(&group_folders(memberships, &mounts));
        (memory.total, memory.available)
    }

    #[test]
    fn the_tightest_of_a_group_and_its_parents_counts() {
        let files = [
            ("slice/service/memory.max", "max\n"),
            ("slice/service/memory.high", "400\n"),
            ("slice/service/memory.stat", "anon 50\nfile 300\n"),
            ("slice/memory.max", "500\n"),
            ("slice/memory.stat", "anon_thp 7\nanon 350\nshmem 50\n"),
            ("other/memory.max", "1\n"),
        ];
        assert_eq!(limited("0::/slice/service\n", "/", "cgroup2 cgroup2 rw", &files), (400, 100));
        assert_eq!(limited("0::/\n", "/", "cgroup2 cgroup2 rw", &files), (1000, 900));
    }

    #[test]
    fn version_1_in_a_container_that_sees_only_its_own_group() {
        let memberships = "5:cpu,cpuacct:/elsewhere\n4:memory:/docker/1f\n0::/\n";
        let with = |limit, statistics| {
            let files = [("memory.limit_in_bytes", limit), ("memory.stat", statistics)];
            limited(memberships, "/docker/1f", "cgroup cgroup rw,memory", &files)
        };
        assert_eq!(with("300\n", "rss 1\ntotal_rss 100\n"), (300, 200));
        assert_eq!(with("9223372036854771712\n", "total_rss 100\n"), (1000, 900));
        assert_eq!(
            with("9223372036854771712\n", "hierarchical_memory_limit 600\ntotal_rss 100\n"),
            (600, 500)
        );
    }
}
