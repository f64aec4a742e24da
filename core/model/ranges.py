"""The ranges of the activations, measured on an fp32 run."""

from collections.abc import Mapping

from ..record import Record


class Ranges(Record):
    """From `measure_ranges`. Keys are value names, of subgraphs too; a branch that never ran has none."""

    fingerprint: str
    samples: int  # Not counting empty batches.
    synthetic: bool
    peaks: dict[str, float]  # The largest finite magnitude, over all samples.
    least: dict[str, float]  # The smallest magnitude above zero, where a guard needs it.
    non_finite: dict[str, str]  # "NaN" or "Inf", for the values that hold one.
    shapes: dict[str, tuple[int, ...]]  # On the first sample, in the main graph.
    # For each Softmax input, the lowest row maximum. It is hugely negative if a row is fully masked.
    lowest_row_max: dict[str, float] = {}
    # Where rescaling needs it: the smallest non-zero row peak, with rows along the last axis.
    quietest_row: dict[str, float] = {}
    weights_hash: str | None = None  # Of the model that ran. None in ranges saved by an older release.
    # Keyed by a fused op's first output: the peaks of its intermediate values, such as attention scores.
    insides: dict[str, dict[str, float]] = {}
    # The peaks on the built-in inputs, of only those values that are large there or that no other input reached.
    # None if they were not run.
    built_in_peaks: dict[str, float] | None = None

    @property
    def are_real(self) -> bool:
        """Whether they were measured on real inputs. Made-up ones can show an overflow, and nothing else."""
        return not self.synthetic and self.samples > 0

    def with_built_in(self) -> "Ranges":
        """A copy whose peaks also cover the built-in inputs."""
        return self.with_peaks(self.built_in_peaks or {})

    def with_peaks(self, peaks: Mapping[str, float]) -> "Ranges":
        """A copy whose peaks are at least these."""
        higher = {name: max(peak, self.peaks.get(name, 0)) for name, peak in peaks.items()}
        return self.model_copy(update={"peaks": self.peaks | higher})

    def peak(self, name: str) -> float | None:
        return self.peaks.get(name)
