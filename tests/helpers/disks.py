"""`storage/` folders, as Kaldi's `utils/create_split_dir.pl` leaves them."""

import os


def link_disks(directory, disks):
    """Links that are there already stay."""
    (directory / "storage").mkdir(parents=True, exist_ok=True)
    for number, disk in enumerate(disks, 1):
        disk.mkdir(parents=True, exist_ok=True)
        if not (link := directory / "storage" / str(number)).is_symlink():
            link.symlink_to(disk)


def stored_names(disks):
    return [sorted(os.listdir(disk)) if disk.exists() else [] for disk in disks]
