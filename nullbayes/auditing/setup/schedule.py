"""Renders entries for cron, systemd and GitHub Actions, with every path quoted for its format."""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping
from datetime import time
from itertools import starmap
from pathlib import Path

from nullbayes.auditing.setup.credentials import find_credentials
from nullbayes.config.loading import ConfigFile
from nullbayes.config.schema import NotifyConfig
from nullbayes.config.variables import list_variables
from nullbayes.core.errors import UsageError
from nullbayes.core.formatting import escape_control_characters
from nullbayes.sources.databases.servers.address import is_url
from nullbayes.sources.storage.urls import is_storage_url
lazy from nullbayes.sources.opening import find_required_extras

_SYSTEMD_TEMPLATE = """\
# Save as ~/.config/systemd/user/nullbayes-audit.service
[Unit]
Description=nullbayes audit

[Service]
Type=oneshot
{environment}ExecStart={command}

# Save as ~/.config/systemd/user/nullbayes-audit.timer, then run:
#   systemctl --user enable --now nullbayes-audit.timer && loginctl enable-linger
[Unit]
Description=Daily nullbayes audit

[Timer]
OnCalendar=*-*-* {at:%H:%M}:00
Persistent=true

[Install]
WantedBy=timers.target"""

_WORKFLOW_TEMPLATE = """\
# Save as .github/workflows/nullbayes.yml, and set the repository's variable NULLBAYES_FROM to
# the URL that you install nullbayes from: git+https://HOST/OWNER/nullbayes@COMMIT, or a wheel's.
name: nullbayes audit
on:
  schedule:
    - cron: "{at.minute} {at.hour} * * *"  # UTC
  workflow_dispatch:
    inputs:
      accept:
        description: Make the open findings the new baseline first
        type: boolean
permissions:
  contents: read
concurrency: nullbayes-audit
env:
  CONFIG: {config}
jobs:
  audit:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: pip install "nullbayes{extras} @ ${{FROM:?Set the variable NULLBAYES_FROM}}"
        env:
          FROM: ${{{{ vars.NULLBAYES_FROM }}}}
      - name: Restore the history
        uses: actions/cache/restore@v6
        with:
          path: {history}
          key: nullbayes-history-${{{{ github.run_id }}}}-${{{{ github.run_attempt }}}}
          restore-keys: nullbayes-history-
      - if: inputs.accept
        run: nullbayes accept --config="$CONFIG"{file_steps}
      - name: Audit
        run: nullbayes audit --config="$CONFIG" --markdown="$GITHUB_STEP_SUMMARY"{environment}
      - name: Keep the history, also after a failure
        if: always()
        uses: actions/cache/save@v6
        with:
          path: {history}
          key: nullbayes-history-${{{{ github.run_id }}}}-${{{{ github.run_attempt }}}}"""

_FILE_STEP = """
      - name: Write the secret {secret} to its file
        run: {install} -D -m 600 /dev/stdin "${{FILE/#\\~/$HOME}}" <<< "${{CONTENT:?not set}}"
        env:
          FILE: {path}
          CONTENT: ${{{{ secrets.{secret} }}}}"""


def render_crontab(config_file: ConfigFile, start_time: time) -> str:
    """Return a crontab entry that runs the audit daily at `start_time`."""
    log_path = str(config_file.path.absolute().with_suffix(".log"))
    command = _validate_scheduler_text(
        f"{shlex.join(_build_audit_command(config_file))} >> {shlex.quote(log_path)} 2>&1", "\\"
    )
    variable_notes = [
        f"# Cron has none of your variables. Set {name} above."
        for name in _list_required_variables(config_file)
    ]
    entry = f"{start_time.minute} {start_time.hour} * * * " + command.replace("%", "\\%")
    return "\n".join(["# Add with `crontab -e`.", *variable_notes, entry])


def render_systemd_units(config_file: ConfigFile, start_time: time) -> str:
    """Return a systemd service and timer that run the audit daily at `start_time`."""

    def quote_argument(argument: str) -> str:
        escaped = re.sub(
            r"[%$]", r"\g<0>\g<0>", re.sub(r'["\\]', r"\\\g<0>", _validate_scheduler_text(argument))
        )
        return argument if re.fullmatch(r"[\w./-]+", argument) else f'"{escaped}"'

    environment = ""
    if variables := _list_required_variables(config_file):
        environment = (
            f"# It sets {', '.join(variables)}.\nEnvironmentFile=%h/.config/nullbayes.env\n"
        )
    command = " ".join(map(quote_argument, _build_audit_command(config_file)))
    return _SYSTEMD_TEMPLATE.format(environment=environment, command=command, at=start_time)


def render_github_workflow(config_file: ConfigFile, start_time: time) -> str:
    """Return a GitHub Actions workflow that runs the audit daily at `start_time` UTC.

    Raises:
        UsageError: The source's login needs a browser.
    """

    def format_repository_path(path: Path) -> str:
        directories = config_file.path.absolute().parents
        root = next((directory for directory in directories if (directory / ".git").exists()), None)
        root = root or (Path.cwd() if Path.cwd() in directories else directories[0])
        relative = Path(os.path.relpath(path, root)).as_posix()
        return json.dumps(_validate_scheduler_text(relative, "${{"), ensure_ascii=False)

    credentials = find_credentials(config_file.config.source or "")
    if credentials.needs_browser:
        raise UsageError(
            "The source logs in through a browser, which a GitHub runner does not have. "
            f"Use a key, a token or a password for `source` in {config_file.path}."
        )
    source = config_file.resolve_source(strict=False) or ""
    extras = find_required_extras(
        _strip_to_scheme(source) if is_url(source) and not is_storage_url(source) else source
    )
    extras += ["contracts"] * bool(config_file.config.read.get("contract"))
    extras += ["notify"] * any(
        notify_config.apprise for notify_config in _list_notify_configs(config_file)
    )
    secrets = [
        f"\n          {name}: ${{{{ secrets.{name} }}}}"
        for name in _list_required_variables(config_file)
    ]
    return _WORKFLOW_TEMPLATE.format(
        at=start_time,
        config=format_repository_path(config_file.path),
        history=format_repository_path(config_file.history_path),
        extras=f"[{','.join(extras)}]" if extras else "",
        environment="\n        env:" + "".join(secrets) if secrets else "",
        file_steps="".join(starmap(_format_file_step, credentials.files.items())),
    )


def _format_file_step(secret: str, path: str) -> str:
    """Return a workflow step that writes `secret` to `path`, readable only by the runner's user."""
    install = "install" if re.match(r"[\w.~]", path) else 'sudo install -o "$USER"'
    path = re.sub(r"\$\{(\w+)\}", r"${{ secrets.\1 }}", _validate_scheduler_text(path, "${{"))
    return _FILE_STEP.format(
        secret=secret, install=install, path=json.dumps(path, ensure_ascii=False)
    )


SCHEDULERS: Mapping[str, Callable[[ConfigFile, time], str]] = frozendict(
    cron=render_crontab, systemd=render_systemd_units, github=render_github_workflow
)


def _build_audit_command(config_file: ConfigFile) -> list[str]:
    return [
        sys.executable,
        "-m",
        "nullbayes",
        "audit",
        "--config",
        str(config_file.path.absolute()),
    ]


def _list_required_variables(config_file: ConfigFile) -> list[str]:
    """Return the variables that the configuration names, and those that its driver reads."""
    config = config_file.config
    texts = [config.source, config.history]
    texts += [
        url
        for notify_config in _list_notify_configs(config_file)
        for url in (*notify_config.webhook, *notify_config.apprise)
    ]
    texts += [*config.read.values(), *config.output.model_dump().values()]
    variables = [name for text in texts if isinstance(text, str) for name in list_variables(text)]
    variables += find_credentials(config.source or "").variables
    return list(dict.fromkeys(variables))


def _list_notify_configs(config_file: ConfigFile) -> list[NotifyConfig]:
    return [config_file.config.notify, *config_file.config.owners.values()]


def _strip_to_scheme(url: str) -> str:
    """Return only the scheme of `url`, since the rest may hold variables that are not set."""
    return url.partition("://")[0] + "://"


def _validate_scheduler_text(text: str, forbidden: str = "\n") -> str:
    if escape_control_characters(text) != text or forbidden in text:
        raise UsageError(
            f"Invalid path for this scheduler in {text!r}: it contains a control character or "
            f"{forbidden!r}. Rename the file or directory."
        )
    return text
