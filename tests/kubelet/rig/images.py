"""An image that holds only a static busybox. It serves as the pods' sandbox and runs the jobs."""

import hashlib
import io
import json
import platform
import subprocess
import tarfile

BUSYBOX = "rig.invalid/busybox:1"


def write_busybox_image(busybox, path):
    """Writes it in the format of `docker save`."""
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    layer = _archive(
        _entry("bin", type=tarfile.DIRTYPE),
        _entry("tmp", type=tarfile.DIRTYPE, mode=0o1777),
        _entry("bin/busybox", busybox.read_bytes()),
        *(
            _entry(f"bin/{name}", type=tarfile.SYMTYPE, linkname="busybox")
            for name in set(applets) - {"busybox"}
        ),
    )
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "1000000"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [BUSYBOX], "Layers": ["layer.tar"]}]
    path.write_bytes(
        _archive(
            _entry("layer.tar", layer),
            _entry("config.json", json.dumps(config).encode()),
            _entry("manifest.json", json.dumps(manifest).encode()),
        )
    )
    return path


def _entry(name, content=b"", **attributes):
    info = tarfile.TarInfo(name)
    for key, value in {"size": len(content), "mode": 0o755, **attributes}.items():
        setattr(info, key, value)
    return info, io.BytesIO(content)


def _archive(*entries):
    written = io.BytesIO()
    with tarfile.open(fileobj=written, mode="w") as archive:
        for info, content in entries:
            archive.addfile(info, content)
    return written.getvalue()
