import hashlib
import shutil
import subprocess

import pytest

from aioresilient._model.checksums import ChecksumFile, parse_checksums
from aioresilient.errors import ManifestError

SUM = hashlib.sha256(b"a").hexdigest()
MD5 = hashlib.md5(b"a").hexdigest()


def parse(text, encoding="utf-8"):
    data = text.encode(encoding)
    return parse_checksums(data, base="https://files.example/v1/", what="SUMS")


@pytest.mark.parametrize(
    "text",
    [
        f"{SUM}  dir/é (1).bin",
        f"{SUM} *dir/é (1).bin\n",
        f"{SUM} dir/é (1).bin",
        f"{SUM}\tdir/é (1).bin",
        f"  {SUM.upper()}    ./dir/é (1).bin \t\r\n",
        f"# comment\r\n\r\n; another\r{SUM}  dir/é (1).bin\r \r",
        f"SHA256 (dir/é (1).bin) = {SUM} ",
        f"SHA2-256(./dir/é (1).bin)= {SUM}",
        f"sha256 (dir/é (1).bin) = {SUM.upper()}",
        f"{MD5}  dir/é (1).bin\n{SUM}  dir/é (1).bin\n{SUM}  ./dir/é (1).bin",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_form_gives_the_same_file(text, encoding):
    (entry,) = parse(text, encoding)
    assert (entry.path, str(entry.digest)) == ("dir/é (1).bin", f"sha256:{SUM}")
    assert entry.urls == ("https://files.example/v1/dir/%C3%A9%20%281%29.bin",)


@pytest.mark.parametrize("algorithm", ["md5", "sha1", "sha256", "sha512"])
@pytest.mark.parametrize("flag", ["--text", "--binary", "--tag"])
def test_the_real_tools_output_is_read(tmp_path, algorithm, flag):
    if (tool := shutil.which(f"{algorithm}sum")) is None:
        pytest.skip("needs GNU coreutils")
    names = ["plain", "two  spaces", "*star", "#hash", "back\\slash", "new\nline", "a) = b"]
    for name in names:
        (tmp_path / name).write_text(name)
    output = subprocess.check_output([tool, flag, *names], cwd=tmp_path, text=True)
    found = [(entry.path, entry.digest.algorithm, entry.digest.hex) for entry in parse(output)]
    assert found == [(n, algorithm, hashlib.new(algorithm, n.encode()).hexdigest()) for n in names]


def test_a_leading_backslash_keeps_the_space_around_a_name():
    assert parse(f"\\{SUM}   a ")[0].path == " a "


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("<!DOCTYPE html>", "is neither"),
        (SUM, "is neither"),
        (f"{SUM[:-1]}  b", "63 hex digits"),
        (f"BLAKE2b (b) = {SUM}", "BLAKE2b cannot be checked"),
        (f"SHA256 (b) = {MD5}", "64 hex digits"),
        (f"{SUM}  ../b", "must not have"),
        (f"{SUM}  /b", "must be relative"),
        (f"{'0' * 64}  a", "a second, different digest"),
        ("(" * 100_000, "too many"),
    ],
    ids=lambda text: text[-20:],
)
def test_an_error_names_the_line_and_the_cause(line, complaint):
    with pytest.raises(ManifestError, match=f"in line 3 of SUMS, .*{complaint}"):
        parse(f"{SUM}  a\r\n\r\n{line}")


@pytest.mark.parametrize(
    ("text", "complaint"), [("# empty\n", "no files"), (f"{SUM}  a\n{SUM}  a/b", "and a folder")]
)
def test_a_list_that_cannot_be_fetched_is_refused(text, complaint):
    with pytest.raises(ManifestError, match=complaint):
        parse(text)


def signed(text):
    return (
        f"{'0' * 64}  before\n-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{text}\n"
        f"-----BEGIN PGP SIGNATURE-----\n\niQIzBAEBCAAdFiEE\n=q1Zk\n-----END PGP SIGNATURE-----\n"
        f"{'0' * 64}  after\n"
    )


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_of_a_signed_list_only_the_signed_lines_count(newline):
    text = signed(f"# a: 1 byte\nSHA256 (a) = {SUM}\n- {SUM}  b").replace("\n", newline)

    assert [entry.path for entry in parse(text)] == ["a", "b"]


OTHER = hashlib.sha256(b"b").hexdigest()
GROUPED = " ".join(SUM[start : start + 8] for start in range(0, 64, 8)).upper()


@pytest.mark.parametrize(
    "text",
    [
        SUM,
        f"\ufeff {SUM.upper()} \r\n\r\n",
        f"sha256:{SUM}",
        f"{SUM}  -",
        f"SHA2-256(stdin)= {SUM}",
        f"{SUM}  /home/ci/dist/app.tar",
        f"{SUM} *..\\dist\\app.tar\n{OTHER} *..\\dist\\my-app.tar",
        f"{SUM}  app.tar\n{OTHER}  old/app.tar\n{OTHER}  ../outside\nSigned by the team.",
        f"app.tar.gz {OTHER}\napp.tar {SUM}",
        f"| my-app.tar | {OTHER} |\n| app.tar | {SUM} |",
        f"MD5Sum:\n {MD5} 1 app.tar\nSHA256:\n {SUM} 1 app.tar\n {OTHER} 1 b.tar",
        f"app.tar: {GROUPED[:35]}\n         {GROUPED[36:]}",
        f"SHA256 hash of app.tar:\r\n{SUM}\r\nCertUtil: -hashfile command completed successfully.",
        f"Algorithm  Hash  Path\n---------  ----  ----\nSHA256  {SUM.upper()}  C:\\dist\\app.tar",
        f"BLAKE2b (app.tar) = {OTHER * 2}\nSHA256 (app.tar) = {SUM}",
        f"MD5: {MD5}\nSHA256: {SUM}",
        signed(SUM),
    ],
)
def test_one_files_digest_is_found_in_any_plain_form(text):
    assert str(ChecksumFile(text.encode(), "SUMS").digest_of("app.tar")) == f"sha256:{SUM}"


@pytest.mark.parametrize(
    "text",
    [
        "",
        f"{SUM}  other.tar",
        f"{SUM}  app.tar.gz\n{OTHER}  app.tar/inner",
        f"{SUM}\n{OTHER}",
        SUM[:-1],
        f"BLAKE2b (app.tar) = {SUM * 2}",
        f'<html><script nonce="{MD5}">app.tar is not here',
    ],
)
def test_no_digest_is_guessed(text):
    assert ChecksumFile(text.encode(), "SUMS").digest_of("app.tar") is None


def test_two_digests_of_one_file_are_refused():
    with pytest.raises(ManifestError, match="a second, different digest"):
        ChecksumFile(f"{SUM}  x/a\n{OTHER}  y/a".encode(), "SUMS").digest_of("a")
