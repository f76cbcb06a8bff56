"""The description of errors that grow or shrink with the prediction."""

from collections.abc import Sequence

from calipers.formatting import format_code, format_estimate, format_number
from calipers.results import Finding
from calipers.tasks.regression.schema import TargetResiduals

_MIN_MAE_RATIO = 1.5  # between the nearer bounds of the first and the last bin's intervals


def check_uneven_errors(entries: Sequence[TargetResiduals]) -> list[Finding]:
    """Return a finding for each target whose MAE differs clearly between its lowest and highest predictions."""
    findings = []
    for entry in entries:
        first_bin, last_bin = entry.by_size[0], entry.by_size[-1]
        first_mae, last_mae = first_bin.metrics["mae"], last_bin.metrics["mae"]
        if last_mae.low > _MIN_MAE_RATIO * first_mae.high or first_mae.low > _MIN_MAE_RATIO * last_mae.high:
            subject = f"The MAE of {format_code(entry.target)}" if len(entries) > 1 else "MAE"
            message = (
                f"{subject} is {format_estimate(first_mae)} for predictions up to {format_number(first_bin.end)}, "
                f"and {format_estimate(last_mae)} for those from {format_number(last_bin.start)}."
            )
            findings.append(Finding("uneven_errors", message, "Quote errors by the size of the prediction."))
    return findings
