"""Sends notifications to webhooks and Apprise services.

A notification stays queued in the history until its channel has accepted it.
"""

import json
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote, urlsplit
lazy import base64
lazy from http.client import HTTPException
lazy from urllib.error import HTTPError
lazy from urllib.request import HTTPRedirectHandler, Request, build_opener

lazy import apprise

from nullbayes.auditing.history.store import HistoryStore
from nullbayes.config.schema import Config
from nullbayes.config.variables import expand_variables
from nullbayes.core.alerts import AuditReport
from nullbayes.core.errors import UsageError
from nullbayes.core.immutable import immutable
from nullbayes.reporting.audit_formats import serialize_notification, truncate_lines

type Notification = Mapping[str, Any]

_TIMEOUT_SECONDS = 10
_PAYLOAD_REJECTED_STATUSES = (400, 413, 422)
_FALLBACK_TEXT_LENGTH = 300  # characters
# The endpoints that end in /slack and /github take those services' payloads instead.
_DISCORD_PATH = re.compile(r"/api(/v\d+)?/webhooks/\d+/[^/]+/?")


@immutable
class DeliveryFailure:
    """The reason why a channel did not accept a notification."""

    reason: str
    # True if the notification itself was rejected, or None if that is unknown.
    is_permanent: bool | None = False


@immutable
class NotificationChannel:
    """A webhook or an Apprise service."""

    name: str  # from its index in the configuration, since the URL is secret and may change
    owner: str | None
    url: str = field(repr=False)
    sender: Callable[[str, Notification], DeliveryFailure | None]

    def send(self, notification: Notification) -> DeliveryFailure | None:
        """Send `notification`, and return None on success. If rejected, retry it shortened."""
        failure = self.sender(self.url, notification)
        if not failure or not failure.is_permanent:
            return failure
        shortened = {
            "text": truncate_lines(notification["text"], _FALLBACK_TEXT_LENGTH),
            "findings": [],
            "errors": [],
        }
        return self.sender(self.url, {**notification, **shortened})


def build_channels(config: Config) -> list[NotificationChannel]:
    """Return the general channels of `config`, followed by those of each owner.

    Raises:
        UsageError: A webhook URL is not HTTP, or Apprise is needed and not installed.
    """
    channels = [
        NotificationChannel(
            f"{kind} {number}{f' of {owner}' if owner else ''}",
            owner,
            expand_variables(url).strip(),
            sender,
        )
        for owner, notify_config in [(None, config.notify), *config.owners.items()]
        for kind, urls, sender in (
            ("webhook", notify_config.webhook, _post_webhook),
            ("apprise", notify_config.apprise, _send_with_apprise),
        )
        for number, url in enumerate(urls, 1)
    ]
    for channel in channels:
        if channel.sender is _send_with_apprise and not find_spec("apprise"):
            raise UsageError("notify.apprise needs Apprise: pip install 'nullbayes[notify]'")
        if channel.sender is _post_webhook and not channel.url.lower().startswith(
            ("http://", "https://")
        ):
            raise UsageError(f"The URL of {channel.name} must start with http:// or https://.")
    return channels


def _post_webhook(url: str, notification: Notification) -> DeliveryFailure | None:
    """POST `notification` as JSON. No failure reason includes the URL, which is secret."""

    class NoRedirect(HTTPRedirectHandler):
        def redirect_request(self, *_: Any, **__: Any) -> None:
            """A redirected POST would arrive without its body."""

    headers = {"Content-Type": "application/json", "User-Agent": "nullbayes"}
    try:
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        if login:
            headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
        if _DISCORD_PATH.fullmatch(parts.path):
            notification = {"content": notification["text"], "allowed_mentions": {"parse": []}}
        body = json.dumps(notification).encode()
        request = Request(parts._replace(netloc=host).geturl(), body, headers)
        build_opener(NoRedirect).open(request, timeout=_TIMEOUT_SECONDS).close()
    except HTTPError as error:
        error.close()
        return DeliveryFailure(
            f"the server answered {error.code}", error.code in _PAYLOAD_REJECTED_STATUSES
        )
    except OSError as error:
        reason = getattr(error, "reason", error)
        return DeliveryFailure(str(getattr(reason, "strerror", None) or reason))
    except ValueError, HTTPException:
        return DeliveryFailure("its URL, or the server's answer, is not valid")
    return None


def _send_with_apprise(url: str, notification: Notification) -> DeliveryFailure | None:
    client = apprise.Apprise()
    if not client.add(url):
        return DeliveryFailure("Apprise does not know this URL")
    service = client[0]
    title, _, body = truncate_lines(notification["text"], service.body_maxlen).partition("\n")
    title = truncate_lines(title, service.title_maxlen or len(title))
    notify_type = (
        apprise.NotifyType.SUCCESS
        if notification["status"] == "pass"
        else apprise.NotifyType.FAILURE
    )
    is_sent = client.notify(
        body or title, title, notify_type=notify_type, body_format=apprise.NotifyFormat.TEXT
    )
    return None if is_sent else DeliveryFailure("Apprise could not send it", None)


def build_notifications(
    channels: Sequence[NotificationChannel], report: AuditReport
) -> Iterator[tuple[list[NotificationChannel], Notification]]:
    """Yield each owner's channels with a notification, if there is a change to report.

    The general channels get the errors, and the findings of owners without channels.
    """
    owners = dict.fromkeys(channel.owner for channel in channels)
    for owner in owners:
        owner_alerts = tuple(
            alert
            for alert in report.findings
            if (owner in alert.owners if owner else not alert.owners or {*alert.owners} - {*owners})
        )
        errors = report.errors if owner is None or None not in owners else ()
        changed_alerts = [alert for alert in owner_alerts if alert.state in ("new", "resolved")]
        if changed_alerts or errors:
            payload = serialize_notification(
                replace(report, findings=owner_alerts, errors=errors), changed_alerts
            )
            notification = {**payload, "owner": owner, "id": str(uuid.uuid4())}
            yield [channel for channel in channels if channel.owner == owner], notification


def deliver_pending_notifications(
    store: HistoryStore, channels: Sequence[NotificationChannel], report: AuditReport
) -> AuditReport:
    """Send the queued notifications, oldest first, and return `report` with the failures.

    The history is locked during each delivery, so concurrent audits send a notification only once.
    """
    failure_messages = []
    for channel in channels:
        while True:
            with store.open_transaction():
                if not (pending := store.load_pending_notifications(channel.name)):
                    break
                number, notification = pending[0]
                if failure := channel.send(notification):
                    is_permanent = failure.is_permanent
                    # If the channel accepts the next notification, it has rejected this one for its
                    # content.
                    if is_permanent is None and pending[1:] and not channel.send(pending[1][1]):
                        store.delete_notification(pending[1][0])
                        is_permanent = True
                    consequence = (
                        "This notice is dropped" if is_permanent else "The next run tries again"
                    )
                    failure_messages.append(f"{channel.name}: {failure.reason}. {consequence}.")
                    if not is_permanent:
                        break
                store.delete_notification(number)
    return replace(report, undelivered=tuple(failure_messages))


def deliver_without_history(
    channels: Sequence[NotificationChannel], report: AuditReport
) -> AuditReport:
    """Send the notifications of a run that could not write the history, without queueing them."""
    failure_messages = [
        f"{channel.name}: {failure.reason}."
        for owner_channels, notification in build_notifications(channels, report)
        for channel in owner_channels
        if (failure := channel.send(notification))
    ]
    return replace(report, undelivered=tuple(failure_messages))
