"""Installs or wipes the machine that booted the ramdisk. See docs/ramdisk.md."""
