"""Help that lists a command's options in groups."""

import click

_GROUPS = {
    "Which files": (
        "revision",
        "repo_type",
        "include",
        "exclude",
        "weights",
        "manifests",
        "input_file",
        "checksums",
        "sha256",
    ),
    "From where": ("mirrors", "prefer_mirrors", "token", "headers"),
    "To where": ("to", "to_cache", "cache_dir", "content_disposition", "delete"),
    "Limits": ("connections", "max_rate", "max_bytes", "timeout"),
    "Ray cluster": ("ray", "ray_label"),
    "Output": ("json", "quiet", "verbose"),
}
"""By the options' names in the library. Any other is the command's own."""
_OWN = "What to do"


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        titles = {name: title for title, names in _GROUPS.items() for name in names}
        rows: dict[str, list[tuple[str, str]]] = {title: [] for title in (_OWN, *_GROUPS)}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                title = titles.get(option.name or "", _OWN)
                rows["Output" if "--help" in option.opts else title].append(row)
        width = max(len(flags) for group in rows.values() for flags, _ in group)
        for title, group in rows.items():
            if group:
                with formatter.section(title):
                    formatter.write_dl([(flags.ljust(width), text) for flags, text in group])
