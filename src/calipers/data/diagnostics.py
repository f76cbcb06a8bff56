"""The assumptions and findings that are collected while the input is read."""

from dataclasses import dataclass, field

from calipers.results import Finding


@dataclass(slots=True)
class Diagnostics:
    assumptions: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    # Options whose values were inferred from the data, so that every partition can be encoded alike.
    inferred_options: dict[str, object] = field(default_factory=dict)

    def add_assumption(self, sentence: str) -> None:
        self.assumptions.append(sentence)

    def add_finding(self, code: str, message: str, remedy: str) -> None:
        self.findings.append(Finding(code, message, remedy))
