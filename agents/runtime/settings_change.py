"""New input or grid settings take over once every worker has them, so a rolling restart changes them only once."""

import logging

from aiokafka import AIOKafkaProducer

from streamfold.grid.host import check_fit
from streamfold.kafka import administration, clients
from streamfold.tuples.inference.overrides import with_roles
from streamfold.tuples.profile import Profile

from .context import Context

log = logging.getLogger("streamfold.worker")


def profile_to_propose(context: Context) -> Profile | None:
    """The stream's profile under this worker's settings, unless those are in force. Raises if they do not fit it."""
    terms, own = context.agreement.terms, context.agreement.own
    if terms is None or (terms.settings == own and not own.reading.profile):
        return None
    profile = with_roles(terms.profile, own.reading, exactly=True)
    check_fit(own.grid, profile)
    return None if terms.settings == own and profile is terms.profile else profile


async def settle_settings(context: Context, producer: AIOKafkaProducer) -> dict[str, object]:
    """Put this worker's settings in force if all others have them too. Returns those that are still waiting."""
    agreement = context.agreement
    await agreement.refresh()
    while profile := profile_to_propose(context):
        old = agreement.settings.written()
        changes = {name: value for name, value in agreement.own.written().items() if value != old[name]}
        async with clients.admin(context.config.connection) as admin:
            members = await administration.members_metadata(admin, context.config.name)
        if not context.app.placement.all_have_own_settings(members):
            return changes
        await agreement.take_over(profile, producer)
        if agreement.settings == agreement.own:
            log.info("New settings are in force", extra={"settings": changes, "run": agreement.run})
            break
    return {}
