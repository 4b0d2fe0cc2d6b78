"""The candidates of a spec: count, sample, enumerate and mutate them, and build their graphs."""

from nasdsl.expressions.domains import Domain
from nasdsl.expressions.evaluator import Decision
from nasdsl.space.candidate import Candidate
from nasdsl.space.space import ShapesUnknown, Space

__all__ = ["Candidate", "Decision", "Domain", "ShapesUnknown", "Space"]
