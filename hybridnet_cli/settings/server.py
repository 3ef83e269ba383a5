"""Settings of the HTTP servers."""

from dataclasses import dataclass

from hybridnet_cli.settings.fields import BYTES, SWITCH, TEXT, Settings, integer, setting


@dataclass(frozen=True)
class ServerSettings(Settings):
    """Where the server listens, whom it answers, and how much it takes."""

    host: str = setting(
        TEXT._replace(metavar="ADDRESS"),
        "The address to listen on. One that other machines can reach needs --token.",
        "127.0.0.1",
    )
    port: int = setting(integer(0, 65535), "The port to listen on. 0 takes any free one.", 8000)
    token: str | None = setting(
        TEXT,
        "A secret that every request must send, in the header `Authorization: Bearer TOKEN`. The "
        "variable HYBRIDNET_TOKEN keeps it out of the list of processes.",
    )
    max_bytes: int = setting(BYTES, "Refuse a request whose body is larger than this.", 2**26)
    max_pixels: int = setting(integer(1), "Refuse an image with more pixels than this.", 50_000_000)


@dataclass(frozen=True)
class AppSettings(Settings):
    """How the labelling app starts."""

    port: int = setting(integer(0, 65535), "The port to listen on. 0 takes any free one.", 0)
    browser: bool = setting(
        SWITCH, "Open the app in your browser. --no-browser only prints its address.", True
    )
