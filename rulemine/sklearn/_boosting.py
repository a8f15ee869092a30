"""Fully corrective boosting of a logistic rule ensemble: add one rule at a time, and refit all weights after each.

A rule overfits its training rows, so cross-validation selects the number of rules and a scale factor for the weights.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.sparse import csr_array
from scipy.special import expit, softmax

from rulemine._utils.types import BoolArray, FloatArray, IntArray
from rulemine.errors import InputError

_RIDGE_PENALTY = 2.0
_BEAM_WIDTH = 5
_CANDIDATES_PER_LENGTH = 12
_CONDITION_PENALTY = 5.0  # for each condition after the first, in the unit of a gain: twice the log likelihood
_MIN_GAIN = 2.0
_MIN_COLUMNS_TO_GATHER = 32  # with fewer derivatives per row, masking all rows is faster than copying some

FOLD_COUNT = 4
_SUFFICIENT_VALIDATION_ROWS = 1500  # the remaining folds are skipped once the held-out row count reaches this value
_MIN_CROSS_VALIDATION_ROWS = 20
_MAX_WEIGHT_SCALE = 3.0
# In log-likelihood units. Within this tolerance the largest rule count is chosen, since the final fit uses all rows.
_LOSS_TOLERANCE = 1.0

MANY_CLASSES = 21  # with fewer classes, a low `max_rules` is taken as deliberate
_MAX_PROBE_RULES = 10  # fitted beyond `max_rules`, to test whether that limit prevents separating the classes
_MIN_ERROR_REDUCTION = 1 / 3
_MIN_Z_SCORE = 3.0

type Float32Array = NDArray[np.float32]
type Rule = tuple[int, ...]  # the column indices of its conditions


class RuleEnsemble(NamedTuple):
    rules: list[Rule]
    # One row for the intercept and one per rule. One column per class, or a single column (class 1) for two classes.
    weights: FloatArray


class Sample(NamedTuple):
    """Rows of conditions with their classes. A row counts as `row_weights` observations, which is greater than 0."""

    conditions: BoolArray
    classes: IntArray
    row_weights: FloatArray
    class_count: int

    def reweight(self, row_weights: FloatArray) -> Sample:
        """Return the rows with the new `row_weights`, without those whose weight is 0."""
        mask = row_weights > 0
        return Sample(self.conditions[mask], self.classes[mask], row_weights[mask], self.class_count)

    def encode_targets(self) -> FloatArray:
        """Return the one-hot encoding of `classes`, without the first column if there are two classes."""
        return np.eye(self.class_count)[self.classes][:, 1 if self.class_count == 2 else 0 :]


class _RowGroups(NamedTuple):
    """The distinct rows of a design matrix. The rows of a group have equal scores, so a fit needs only their sums."""

    design: FloatArray
    indices: IntArray  # the group of each row
    membership: csr_array  # groups × rows; `membership @ values` is the weighted sum of `values` in each group
    sizes: FloatArray  # a column of total weights
    target_sums: FloatArray

    @classmethod
    def from_rules(cls, sample: Sample, rules: list[Rule], targets: FloatArray) -> _RowGroups:
        design = _build_covers(sample.conditions, [(), *rules])
        packed_rows = np.ascontiguousarray(np.packbits(design, axis=1))
        keys = packed_rows.view(f"V{packed_rows.shape[1]}").ravel()
        _, first_indices, indices = np.unique(keys, return_index=True, return_inverse=True)
        membership = csr_array((sample.row_weights, (indices, np.arange(len(keys)))))
        sizes = membership.sum(axis=1)[:, None]
        return cls(design[first_indices].astype(np.float64), indices, membership, sizes, membership @ targets)


def _compute_cover(conditions: BoolArray, rule: Rule) -> BoolArray:
    return conditions[:, rule].min(axis=1, initial=True)


def _build_covers(conditions: BoolArray, rules: list[Rule]) -> BoolArray:
    return np.array([_compute_cover(conditions, rule) for rule in rules]).T


def build_design_matrix(conditions: BoolArray, rules: list[Rule]) -> FloatArray:
    """Return a matrix with a column of ones and, for each of `rules`, the indicator of its rows in `conditions`."""
    return _build_covers(conditions, [(), *rules]).astype(np.float64)


def compute_probabilities(scores: FloatArray) -> FloatArray:
    """Return the class probabilities for `scores`, with one column per class even if `scores` has a single column."""
    return expit(np.hstack([-scores, scores])) if scores.shape[1] == 1 else softmax(scores, axis=1)


def _compute_moments(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the variance of each target, given `scores`."""
    probabilities = expit(scores) if scores.shape[1] == 1 else softmax(scores, axis=1)
    return probabilities, np.maximum(probabilities * (1 - probabilities), 1e-6)


def _build_ridge_penalties(weight_count: int) -> FloatArray:
    """Return the ridge penalties of `weight_count` weights: 1e-6 for the intercept, then `_RIDGE_PENALTY` per rule."""
    return np.append(1e-6, np.full(weight_count - 1, _RIDGE_PENALTY))


def _compute_hessians(design: FloatArray, variances: FloatArray) -> FloatArray:
    """Return the Hessian of the penalized loss for each class, from the matrix `design` and the rows' `variances`."""
    penalties = np.diag(_build_ridge_penalties(design.shape[1]))
    return np.array([(design.T * class_variances) @ design + penalties for class_variances in variances.T])


def _refit_weights(groups: _RowGroups, weights: FloatArray, max_steps: int) -> FloatArray:
    """Return `weights` after at most `max_steps` Newton steps on `groups`, computed per class.

    With more than two classes the steps are damped, because all classes are updated simultaneously.
    """
    damping = 1 if weights.shape[1] == 1 else 0.7
    for _ in range(max_steps):
        means, variances = _compute_moments(groups.design @ weights)
        residuals = groups.target_sums - groups.sizes * means
        gradient = groups.design.T @ residuals - _build_ridge_penalties(len(weights))[:, None] * weights
        hessians = _compute_hessians(groups.design, groups.sizes * variances)
        step = np.linalg.solve(hessians, gradient.T[:, :, None])[:, :, 0].T
        weights = weights + damping * step / max(np.abs(step).max() / 3, 1)
        if np.abs(step).max() < 1e-3:
            break
    return weights


def _sum_within_covers(
    derivatives: Float32Array, conditions: Float32Array, total_sums: Float32Array, covers: list[BoolArray]
) -> Float32Array:
    """Return `derivatives.T @ conditions` over the rows of each of `covers`, stacked. `total_sums` is over all rows."""
    if derivatives.shape[1] < _MIN_COLUMNS_TO_GATHER and not covers[0].all():
        return np.hstack([derivatives * cover[:, None] for cover in covers]).T @ conditions
    sums = []
    for cover in covers:
        rows = ~cover if (is_majority := cover.mean() > 0.5) else cover
        row_sums = derivatives[rows].T @ conditions[rows]
        sums.append(total_sums - row_sums if is_majority else row_sums)
    return np.vstack(sums)


def _search_candidate_rules(
    conditions: BoolArray,
    float_conditions: Float32Array,
    residuals: FloatArray,
    variances: FloatArray,
    max_conditions: int,
) -> list[Rule]:
    """Return candidate rules of at most `max_conditions` columns of `conditions`, from a beam search.

    The search ranks each rule by the gain that it would have as the model's only rule, given `residuals` and
    `variances`. `float_conditions` is `conditions` converted for matrix multiplication.
    """
    class_count = residuals.shape[1]
    derivatives = np.hstack([residuals, variances]).astype(np.float32)
    total_sums = derivatives.T @ float_conditions
    beam: list[Rule] = [()]
    candidates: dict[Rule, None] = {}
    for _ in range(max_conditions):
        covers = [_compute_cover(conditions, rule) for rule in beam]
        sums = _sum_within_covers(derivatives, float_conditions, total_sums, covers)
        sums = sums.reshape(len(beam), 2, class_count, -1)
        centered_variances = sums[:, 1] * (1 - sums[:, 1] / variances.sum(axis=0)[:, None])
        gains = (sums[:, 0] ** 2 / (np.maximum(centered_variances, 0) + _RIDGE_PENALTY)).sum(axis=1).ravel()
        order = np.argsort(-gains, kind="stable")[: 8 * _CANDIDATES_PER_LENGTH]
        # Rules with equal gains are assumed to cover the same rows, and are deduplicated.
        order = order[np.append(True, np.diff(gains[order]) < -1e-5 * gains[order[0]])]
        parent_indices, condition_indices = np.divmod(order[:_CANDIDATES_PER_LENGTH], float_conditions.shape[1])
        extensions = [
            tuple(sorted({*beam[parent_index], int(condition_index)}))
            for parent_index, condition_index in zip(parent_indices, condition_indices, strict=True)
        ]
        candidates |= dict.fromkeys(extensions)
        beam = extensions[:_BEAM_WIDTH]
    return list(candidates)


def _compute_gains(covers: FloatArray, groups: _RowGroups, residuals: FloatArray, variances: FloatArray) -> FloatArray:
    """Return the gain of adding each column of `covers` to the design of `groups` and refitting all weights.

    The gain is a second-order estimate from the weighted `residuals` of each row and `variances` of each group.
    """
    cover_counts = groups.membership @ covers
    hessians = _compute_hessians(groups.design, groups.sizes * variances)
    cross_terms = np.array([(groups.design.T * class_variances) @ cover_counts for class_variances in variances.T])
    schur_complements = variances.T @ cover_counts - (cross_terms * np.linalg.solve(hessians, cross_terms)).sum(axis=1)
    return ((residuals.T @ covers) ** 2 / (np.maximum(schur_complements, 0) + _RIDGE_PENALTY)).sum(axis=0)


def _compute_duplicate_cover_mask(covers: FloatArray, groups: _RowGroups) -> BoolArray:
    """Return a mask of the columns of `covers` that equal a column of the design of `groups`."""
    cover_counts = groups.membership @ covers
    size_sums = cover_counts.sum(axis=0)[:, None] + groups.sizes.T @ groups.design
    return np.isclose(2 * cover_counts.T @ groups.design, size_sums, rtol=1e-12, atol=0).any(axis=1)


def _generate_ensembles(sample: Sample, max_rules: int, max_conditions: int) -> Iterator[RuleEnsemble]:
    """Yield the ensembles with 0, 1, 2, … rules, until `max_rules` or until no rule's gain reaches `_MIN_GAIN`.

    Each rule combines at most `max_conditions` conditions of `sample`.
    """
    float_conditions = sample.conditions.astype(np.float32, order="C")  # read by row
    conditions = np.asfortranarray(sample.conditions)  # read by column
    sample = sample._replace(conditions=conditions)
    targets, row_weights = sample.encode_targets(), sample.row_weights[:, None]
    groups = _RowGroups.from_rules(sample, [], targets)
    ensemble = RuleEnsemble([], _refit_weights(groups, np.zeros((1, targets.shape[1])), 20))
    yield ensemble
    while len(ensemble.rules) < max_rules and conditions.shape[1]:
        means, variances = _compute_moments(groups.design @ ensemble.weights)
        residuals = row_weights * (targets - means[groups.indices])
        candidates = _search_candidate_rules(
            conditions, float_conditions, residuals, row_weights * variances[groups.indices], max_conditions
        )
        covers = _build_covers(conditions, candidates).astype(np.float64)
        length_penalties = _CONDITION_PENALTY * (np.array(list(map(len, candidates))) - 1)
        gains = _compute_gains(covers, groups, residuals, variances) - length_penalties
        gains[_compute_duplicate_cover_mask(covers, groups)] = 0
        best_index = int(np.argmax(gains))
        if gains[best_index] < _MIN_GAIN:
            return
        rules = [*ensemble.rules, candidates[best_index]]
        groups = _RowGroups.from_rules(sample, rules, targets)
        weights = _refit_weights(groups, np.vstack([ensemble.weights, np.zeros(targets.shape[1])]), 3)
        ensemble = RuleEnsemble(rules, weights)
        yield ensemble


def _compute_validation_scores(
    sample: Sample, fold_weights: FloatArray, max_rules: int, max_conditions: int
) -> tuple[FloatArray, IntArray, FloatArray]:
    """Return the scores of held-out rows for each number of rules up to `max_rules`, and their classes and weights.

    `fold_weights` has for each fold the part of each row's weight in `sample` that is held out.
    """
    max_folds = math.ceil(_SUFFICIENT_VALIDATION_ROWS * FOLD_COUNT / sample.row_weights.sum())
    folds = []
    for held_out_weights in fold_weights[:max_folds]:
        training, validation = sample.reweight(sample.row_weights - held_out_weights), sample.reweight(held_out_weights)
        ensembles = list(_generate_ensembles(training, max_rules, max_conditions))
        design = build_design_matrix(validation.conditions, ensembles[-1].rules)
        scores = [design[:, : len(ensemble.weights)] @ ensemble.weights for ensemble in ensembles]
        folds.append((scores + scores[-1:] * (max_rules + 1 - len(scores)), validation.classes, validation.row_weights))
    fold_scores, classes, row_weights = zip(*folds, strict=True)
    return np.concatenate(fold_scores, axis=1), np.concatenate(classes), np.concatenate(row_weights)


def _fit_weight_scale(
    scores: FloatArray, intercept_scores: FloatArray, classes: IntArray, row_weights: FloatArray
) -> tuple[float, float]:
    """Return the scale factor for `scores - intercept_scores` that minimizes the penalized log loss, and that loss."""

    def compute_loss(scale: float) -> float:
        probabilities = compute_probabilities(intercept_scores + scale * (scores - intercept_scores))
        likelihoods = probabilities[np.arange(len(classes)), classes]
        return float(-row_weights @ np.log(np.maximum(likelihoods, 1e-12)) + (scale - 1) ** 2)

    optimum = minimize_scalar(compute_loss, bounds=(0, _MAX_WEIGHT_SCALE), method="bounded", options={"xatol": 0.02})
    return optimum.x, optimum.fun


def _check_rule_limit(scores_by_size: FloatArray, classes: IntArray, row_weights: FloatArray, max_rules: int) -> None:
    """Raise `InputError` if the rules beyond `max_rules` in the held-out `scores_by_size` separate more `classes`.

    They must correct significantly many errors (McNemar's test), at a rate at which one rule per class would remove
    the fraction `_MIN_ERROR_REDUCTION` of all errors.
    """
    class_count = scores_by_size.shape[2]
    probe_count = len(scores_by_size) - 1 - max_rules
    was_correct, is_correct = scores_by_size[[max_rules, -1]].argmax(axis=2) == classes
    corrected_count = row_weights @ is_correct - row_weights @ was_correct
    extrapolated_count = corrected_count * (class_count - max_rules) / probe_count
    is_significant = corrected_count > _MIN_Z_SCORE * np.sqrt(row_weights @ (was_correct != is_correct))
    if is_significant and extrapolated_count >= _MIN_ERROR_REDUCTION * (row_weights @ ~was_correct):
        old_accuracy, new_accuracy = np.average([was_correct, is_correct], axis=1, weights=row_weights)
        raise InputError(
            f"max_rules={max_rules} is too low to separate the {class_count} classes of y: the held-out accuracy is "
            f"{old_accuracy:.2f}, and {new_accuracy:.2f} with {max_rules + probe_count} rules.",
            f"Use max_rules={class_count}.",
            option="max_rules",
        )


def fit_calibrated_ensemble(
    sample: Sample, fold_weights: FloatArray, max_rules: int, max_conditions: int
) -> RuleEnsemble:
    """Fit an ensemble that predicts the classes of all rows of `sample`, with at most `max_conditions` per rule.

    Cross-validation on `fold_weights` selects the number of rules, up to `max_rules`, and the weight scale.
    """
    class_count = sample.class_count
    rule_count = max_rules
    scale = 1.0
    if sample.row_weights.sum() >= _MIN_CROSS_VALIDATION_ROWS:
        should_probe = class_count >= MANY_CLASSES and class_count > max_rules + 1
        probe_limit = min(class_count, max_rules + _MAX_PROBE_RULES) if should_probe else max_rules
        scores_by_size, classes, row_weights = _compute_validation_scores(
            sample, fold_weights, probe_limit, max_conditions
        )
        if should_probe:
            _check_rule_limit(scores_by_size, classes, row_weights, max_rules)
        scores_by_size = scores_by_size[: max_rules + 1]
        scales, losses = np.array(
            [_fit_weight_scale(scores, scores_by_size[0], classes, row_weights) for scores in scores_by_size]
        ).T
        max_loss = losses.min() + _LOSS_TOLERANCE
        rule_count = int(np.flatnonzero(losses <= max_loss)[-1]) if losses[0] > max_loss else 0
        scale = scales[rule_count]
    *_, ensemble = _generate_ensembles(sample, rule_count, max_conditions)
    groups = _RowGroups.from_rules(sample, ensemble.rules, sample.encode_targets())
    weights = scale * _refit_weights(groups, ensemble.weights, 30)
    class_sizes = np.bincount(sample.classes, sample.row_weights, class_count)
    for _ in range(30):  # refit only the intercept, so that the mean probabilities match the class frequencies again
        shift = np.log(class_sizes / (groups.sizes * compute_probabilities(groups.design @ weights)).sum(axis=0))
        weights[0] += shift[1] - shift[0] if class_count == 2 else shift
    return RuleEnsemble(ensemble.rules, weights)
