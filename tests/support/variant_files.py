"""The variants that have kernel files, and how a machine without their chips tests them."""

from tests.support import ROOT

UNTRIED = ("aarch64", "amd", "arm", "intel", "khr")  # on their own chips
VENDORS = ("portable", "nvidia", "x86", *UNTRIED)
NOT_EMULATED = {"nvidia_mma", "nvidia_wgmma", "x86_avx2", "x86_avx512", "x86_avx_vnni"}


def variant_files(family, prefixes=VENDORS):
    names = (path.stem for path in (ROOT / "kernels" / family).glob("*.cl"))
    return sorted(name for name in names if name.startswith(prefixes))


def kind_for(name):
    return "cpu" if name.startswith(("x86", "aarch64")) else "gpu"
