"""Per-row statistics of the overlap between generated texts and their references."""

from calipers.tasks.text.overlap.advice import list_assumptions, list_findings
from calipers.tasks.text.overlap.tokenizers import TOKENIZERS
from calipers.tasks.text.overlap.translation import compute_row_loss

__all__ = ["TOKENIZERS", "compute_row_loss", "list_assumptions", "list_findings"]
