"""A stored run's prompts, as they are shipped. Nothing here imports LangChain."""

from burnish.errors import InputError
from burnish.prompts.bundle import Bundle
from burnish.store.runs import RunRecord


def bundle_of(record: RunRecord) -> Bundle:
    if record.result is None:
        raise InputError(
            f"The run '{record.name}' has not finished; `burnish resume {record.name}` finishes it."
        )
    return Bundle.from_dict(record.result["bundle"]).shippable()


def proven_bundle(record: RunRecord, force: bool) -> Bundle:
    bundle = bundle_of(record)
    if bundle.verdict != "improved" and not force:
        raise InputError(
            f"The verdict of '{record.name}' is {bundle.verdict}, so its prompts are not known to "
            "be better. Add --force to ship them anyway."
        )
    return bundle
