import base64
import random
import re
import struct
import sys
import zlib
from contextlib import suppress

import numpy as np
import pytest
from gcms.writers import WRITERS, write_agilent, write_andi, write_mzml
from scipy.io import netcdf_file

from unstir import InputError
from unstir.gcms import Run, deconvolve, read_ladder, read_library, read_run, search_library
from unstir.gcms.simulation import random_spectra

N_MUTANTS = 250
MSP = (
    'Name: x\nRI: 1,234.5\nComments: "retention index=1200"\nNum Peaks: 3\n57 10; 73 999 "C4"\n'
    "147 20\n\nNAME: y\nCAS#: 1-2-3\nNUM PEAKS: 3\n( 44 1) ( 50 2 B0.5)\n(60,5 3,5)\nRI: 9\n"
)
MGF = "BEGIN IONS\nTITLE=x\n57 10\n73 999 1+\n147 20\nEND IONS\n"
TEXTS = {"a.msp": MSP, "a.mgf": MGF, "ladder.csv": "carbons,RT (s)\nC10,300\nC11,330\nC12,360\n"}
WORDS = [
    *(b"", b"-1", b"0", b"nan", b"inf", b"1e999", b"1e300", b"1e-320", b"9" * 5000, b"\n", b" "),
    *(b",", b"=", b'"', b"##", b"\0", "\u0663\u00b2".encode(), b"\x7f\xff\xff\xff", b"\xff" * 4),
]


def mutated(content, rng):
    for _ in range(rng.randint(1, 3)):
        i, word = rng.randrange(len(content) + 1), rng.choice(WORDS)
        j = min(i + rng.randint(1, 60), len(content))
        number = rng.choice([m.span() for m in re.finditer(rb"[\d.]+", content)] or [(0, 0)])
        content = rng.choice(
            [
                content[:i] + word + content[i:],
                content[:i] + word[:4] + content[i + len(word[:4]) :],
                content[:i] + rng.randbytes(1) + content[i + 1 :],
                content[: number[0]] + word + content[number[1] :],
                content[:i] + content[j:],
                content[:j] + content[i:],
            ]
        )
    return content


def use(path):
    """Read the file, and check that what it gives is fit for use."""
    if path.suffix in (".msp", ".mgf"):
        assert search_library(random_spectra(1), read_library(path))["score"].between(0, 1).all()
    elif path.stem == "ladder":
        ladder = read_ladder(path)
        assert np.isfinite(ladder.index_at(ladder.minutes)).all()
    else:
        run = read_run(path)
        assert np.isfinite(run.intensities**2).all()
        assert (np.diff(run.minutes) > 0).all()


@pytest.mark.parametrize("name", [*WRITERS, *TEXTS])
def test_a_damaged_file_is_read_or_gets_one_sentence(name, tmp_path):
    path, rng, messages = tmp_path / name, random.Random(0), []
    WRITERS[name](path) if name in WRITERS else path.write_text(TEXTS[name])
    content = path.read_bytes()
    for _ in range(N_MUTANTS):
        path.write_bytes(mutated(content, rng))
        try:
            use(path)
        except InputError as error:
            messages.append(str(error))
    assert 0 < len(messages) < N_MUTANTS
    assert [x for x in messages if name not in x or "\n" in x or len(x) > 600] == []


@pytest.mark.parametrize("seed", range(40))
def test_odd_runs_give_finite_results(seed):
    rng = np.random.default_rng(seed)
    size = rng.choice([10, 11, 40, 300]), rng.choice([1, 2, 9])
    readings = rng.lognormal(0, rng.choice([0, 0.1, 5]), size) * 10.0 ** rng.integers(-20, 15)
    readings *= rng.random(size) < rng.choice([0.02, 0.5, 1])
    readings[rng.integers(size[0]) :] *= rng.choice([1, 1, -1, 1000])
    with suppress(InputError):
        found = deconvolve(Run(np.arange(size[0]), 50 + np.arange(size[1]), readings))
        # A compound of one or two ions has no qualifiers.
        assert np.isfinite(found.compounds.filter(regex="^(?!qualifier)").to_numpy(float)).all()
        assert np.isfinite([found.background, found.misfit]).all()


def andi_that_claims_points(path):
    write_andi(path)
    with netcdf_file(path, "a") as file:
        file.variables["point_count"][:] = 2**31 - 1


def andi_that_claims_a_dimension(path):
    write_andi(path)
    content = path.read_bytes()
    at = content.index(b"point\0\0\0") + 8
    path.write_bytes(content[:at] + struct.pack(">i", 2**31 - 1) + content[at + 4 :])


def agilent_that_claims_scans(path):
    write_agilent(path)
    content = bytearray(path.read_bytes())
    content[4:22], content[0x116:0x11A] = b"\x11MSD Spectral File", b"\xff" * 4
    path.write_bytes(content)


def agilent_of_too_many_readings(path):
    write_agilent(path)
    content = bytearray(path.read_bytes()[:0x200])
    content[0x116:0x11A], content[0x142:0x144] = struct.pack(">I", 2**17), bytes(2)
    scans = (struct.pack(">HI6xH4xHH10x", 16, i, 1, max(i // 2, 20), 1) for i in range(2**17))
    path.write_bytes(content + b"".join(scans))


def mzml_that_unpacks_to_a_gigabyte(path):
    write_mzml(path)
    packer = zlib.compressobj()
    block = packer.compress(bytes(10**6)) + packer.flush(zlib.Z_FULL_FLUSH)
    packed = base64.b64encode(block + block[2:] * 1000).decode()
    text = path.read_text().replace('1000576" name="no', '1000574" name="zlib', 1)
    path.write_text(re.sub("<binary>[^<]*", f"<binary>{packed}", text, count=1))


def jcamp_of_too_many_readings(path):
    pages = (f"##PAGE= T={t}\n##XYDATA= (XY..XY)\n{t % 4900 + 1}, 1\n" for t in range(60_000))
    path.write_text("".join(pages))


UNDER_A_CAP = """
import resource, sys
import scipy.io
from unstir import InputError
from unstir.gcms import read_run
in_use = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (in_use + 200 * 10**6,) * 2)
for path in sys.argv[1:]:
    try:
        print(read_run(path).name)
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_oversized_claims_are_refused_under_a_cap_on_memory(tmp_path, run_python):
    cases = {
        "a.cdf": (andi_that_claims_points, "cut short"),
        "b.cdf": (andi_that_claims_a_dimension, "cut short"),
        "a.ms": (agilent_that_claims_scans, "cut short"),
        "b.ms": (agilent_of_too_many_readings, "over the limit"),
        "a.mzML": (mzml_that_unpacks_to_a_gigabyte, "over 2,000,000 peaks"),
        "a.jdx": (jcamp_of_too_many_readings, "over the limit"),
    }
    for name, (write, _) in cases.items():
        write(tmp_path / name)
    lines = run_python(UNDER_A_CAP, *(tmp_path / name for name in cases)).stdout.splitlines()
    for line, (_, cause) in zip(lines, cases.values(), strict=True):
        assert cause in line
