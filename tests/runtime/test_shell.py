"""A command that we print keeps the user's text as one plain argument."""

import pytest

from hybridnet_cli.runtime.shell import windows_word


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (r"hybridnet-run\model.h5", r"hybridnet-run\model.h5"),
        ("--labels=größe.csv", "--labels=größe.csv"),
        (r"C:\My Photos\a&b", r'"C:\My Photos\a&b"'),
        ("it's", '"it\'s"'),
        ("", '""'),
        ("$(calc) it's ’", "'$(calc) it''s ’’'"),
        ("100%", "'100%'"),
        ('say "no"', "'say \"no\"'"),
    ],
)
def test_quoting_on_windows(text, wanted):
    assert windows_word(text) == wanted
