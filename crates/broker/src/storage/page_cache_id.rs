//! Identifiers that change whenever a directory's unsynced writes may have been lost.

use std::path::Path;

/// Changes when the machine restarts.
pub(crate) fn boot_id() -> Option<String> {
    Some(std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned())
}

/// Changes when the machine restarts or the file system of `directory` is mounted again. `None`
/// where the kernel cannot tell, and every unclean shutdown then counts as a power loss.
pub(crate) fn get_page_cache_id(directory: &Path) -> Option<String> {
    Some(format!("{}/{}", boot_id()?, get_mount_id(directory)?))
}

#[cfg(target_os = "linux")]
fn get_mount_id(directory: &Path) -> Option<String> {
    use std::os::unix::fs::MetadataExt;

    use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
    // Since Linux 6.8. The id that `STATX_MNT_ID` gives is reused by the next mount.
    const STATX_MNT_ID_UNIQUE: u32 = 0x4000;
    let mask = StatxFlags::from_bits_retain(STATX_MNT_ID_UNIQUE);
    let status = statx(CWD, directory, AtFlags::empty(), mask).ok()?;

    // ext4 and XFS create a sysfs directory, with a new inode number, for each superblock. Unlike
    // the mount id, that stays the same when a restarted container gets a new bind mount.
    let device_link = format!("/sys/dev/block/{}:{}", status.stx_dev_major, status.stx_dev_minor);
    let get_superblock_id = |file_system: &str| {
        let device = std::fs::read_link(&device_link).ok()?;
        let superblock = Path::new("/sys/fs").join(file_system).join(device.file_name()?);
        Some(format!("{file_system}-{}", superblock.metadata().ok()?.ino()))
    };
    let has_unique_id = status.stx_mask & STATX_MNT_ID_UNIQUE != 0;
    let unique_id = has_unique_id.then(|| status.stx_mnt_id.to_string());
    ["ext4", "xfs"].into_iter().find_map(get_superblock_id).or(unique_id)
}

#[cfg(not(target_os = "linux"))]
fn get_mount_id(_directory: &Path) -> Option<String> {
    None
}
