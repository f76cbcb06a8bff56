"""The assumptions and findings of the text scorers."""

from calipers.core.evaluation import Evaluation
from calipers.core.section import SectionResult
from calipers.tasks.text import bertscore, overlap
from calipers.tasks.text.failures import diagnose_failed_generations
from calipers.tasks.text.rows import TextRows


def check_texts(evaluation: Evaluation[TextRows]) -> SectionResult:
    texts, names = evaluation.rows.get_texts(), [metric.name for metric in evaluation.metrics]
    assumptions = overlap.list_assumptions(texts)
    findings = overlap.list_findings(texts, by_line=any(name.startswith("rougeLsum") for name in names))
    if any(name.startswith("bertscore") for name in names):
        evaluation.evaluator.estimate_metrics(evaluation.metrics)  # caches the scores that these two read
        assumptions += bertscore.list_assumptions(texts)
        findings += bertscore.list_findings(texts)
    diagnosis = diagnose_failed_generations(evaluation)
    # The diagnosis of empty predictions replaces their plain count.
    diagnosed_codes = {finding.code for finding in diagnosis.findings}
    findings = [*diagnosis.findings, *(finding for finding in findings if finding.code not in diagnosed_codes)]
    return SectionResult(findings=findings, assumptions=assumptions, check_count=diagnosis.check_count)
