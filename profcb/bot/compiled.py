"""The bot's compiled steps, on one device or under a strategy."""

import contextlib
import importlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf


def with_loss_scaling(optimizer: Any) -> Any:
    if hasattr(optimizer, "inner_optimizer"):
        return optimizer
    roots = (cls.__module__.partition(".")[0] for cls in type(optimizer).__mro__)
    keras = importlib.import_module("tf_keras" if "tf_keras" in roots else "keras")
    return keras.mixed_precision.LossScaleOptimizer(optimizer)


@contextlib.contextmanager
def _outside_the_strategy() -> Iterator[None]:
    """Under a strategy, a Keras 3 loss divides by the replicas, a Keras 2 loss refuses to run, and
    a plain function does neither. With the strategy hidden, each gives its batch's mean."""
    from tensorflow.python.distribute import distribute_lib

    distribute_lib._push_per_thread_mode(distribute_lib._DefaultReplicaThreadMode())
    try:
        yield
    finally:
        distribute_lib._pop_per_thread_mode()


def count_examples(inputs: Any) -> Any:
    first = tf.nest.flatten(inputs)[0]
    return first.nrows(tf.int32) if isinstance(first, tf.RaggedTensor) else tf.shape(first)[0]


class CompiledSteps:
    def __init__(
        self,
        model: Any,
        optimizer: Any,
        criterion: Callable[[Any, Any], Any],
        extract_prediction: Callable[[Any], Any],
        strategy: Any,
    ) -> None:
        self._model, self._optimizer, self._criterion = model, optimizer, criterion
        self._extract_prediction = extract_prediction
        self._strategy = strategy or tf.distribute.get_strategy()
        self._sums: dict[int, Any] = {}  # by the variable's place among the trainable ones
        self.train_step = tf.function(self._train_step, reduce_retracing=True)
        self.accumulate = tf.function(self._accumulate, reduce_retracing=True)
        self.apply_accumulated = tf.function(self._apply_accumulated)
        self.predict_step = tf.function(self._predict_step, reduce_retracing=True)

    def _train_step(self, inputs: Any, targets: Any) -> tuple[Any, Any]:
        def on_replica(inputs: Any, targets: Any, examples: Any) -> Any:
            loss, gradients = self._gradients(inputs, targets, examples)
            self._apply(gradients)
            return loss

        return self._run(on_replica, inputs, targets)

    def _accumulate(self, inputs: Any, targets: Any) -> tuple[Any, Any]:
        def on_replica(inputs: Any, targets: Any, examples: Any) -> Any:
            loss, gradients = self._gradients(inputs, targets, examples)
            self._add_to_sums(gradients, examples)
            return loss

        return self._run(on_replica, inputs, targets)

    def _apply_accumulated(self, examples: Any) -> None:
        def on_replica() -> None:
            self._apply({at: s / tf.cast(examples, s.dtype) for at, s in self._sums.items()})
            for total in self._sums.values():
                total.assign(tf.zeros_like(total))

        self._strategy.run(on_replica)

    def _predict_step(self, inputs: Any) -> Any:
        def on_replica(inputs: Any) -> Any:
            return self._extract_prediction(self._model(inputs, training=False))

        return self._strategy.run(on_replica, args=(inputs,))

    def _run(self, on_replica: Callable[..., Any], inputs: Any, targets: Any) -> tuple[Any, Any]:
        """The mean loss of the global batch, and its number of examples."""
        strategy = self._strategy
        counts = strategy.run(count_examples, args=(inputs,))
        examples = strategy.reduce("SUM", counts, axis=None)
        losses = strategy.run(on_replica, args=(inputs, targets, examples))
        return strategy.reduce("SUM", losses, axis=None), examples

    def _gradients(self, inputs: Any, targets: Any, examples: Any) -> tuple[Any, dict[int, Any]]:
        """This replica's share of the loss, and of its gradients; the optimizer sums them."""
        optimizer = self._optimizer
        with tf.GradientTape() as tape:
            prediction = self._extract_prediction(self._model(inputs, training=True))
            with tf.name_scope("loss"):
                with _outside_the_strategy():
                    loss = tf.reduce_mean(tf.cast(self._criterion(targets, prediction), tf.float32))
                for penalty in self._model.losses:
                    loss += tf.reduce_sum(tf.cast(penalty, tf.float32))
                share = tf.cast(count_examples(inputs) / examples, tf.float32)
                loss = tf.math.multiply_no_nan(loss, share)  # a replica may get no examples
                scaled = self._scaled(loss)
        gradients = tape.gradient(scaled, self._model.trainable_variables)
        if hasattr(optimizer, "get_unscaled_gradients"):  # Keras 3 unscales as it applies
            gradients = optimizer.get_unscaled_gradients(gradients)
        return loss, {at: gradient for at, gradient in enumerate(gradients) if gradient is not None}

    def _scaled(self, loss: Any) -> Any:
        optimizer = self._optimizer
        if hasattr(optimizer, "get_scaled_loss"):
            return optimizer.get_scaled_loss(loss)
        # Until Keras 3 has built it, its scale is a constant, which would stay in the graph.
        if hasattr(optimizer, "inner_optimizer") and not optimizer.built:
            tf.distribute.get_replica_context().merge_call(
                lambda _: self._build_optimizer(self._model.trainable_variables)
            )
        return optimizer.scale_loss(loss) if hasattr(optimizer, "scale_loss") else loss

    def _apply(self, gradients: dict[int, Any]) -> None:
        variables = self._model.trainable_variables
        if self._strategy.num_replicas_in_sync > 1 and not getattr(self._optimizer, "built", True):
            tf.distribute.get_replica_context().merge_call(
                lambda _: self._build_optimizer([variables[at] for at in gradients])
            )
        # Keras 3 looks for an overflow before it adds up the replicas' gradients.
        if self._strategy.num_replicas_in_sync > 1 and hasattr(self._optimizer, "check_finite"):
            gradients = self._with_shared_overflow(gradients)
        self._optimizer.apply_gradients([(g, variables[at]) for at, g in gradients.items()])

    def _with_shared_overflow(self, gradients: dict[int, Any]) -> dict[int, Any]:
        """An overflow on any replica shows on each, so that all of them skip the step."""
        is_finite = self._optimizer.check_finite(list(gradients.values()))
        own = tf.where(is_finite, 0.0, math.inf)
        overflow = tf.distribute.get_replica_context().all_reduce("SUM", own)
        # A sparse gradient may have no row to show it in.
        at = min(gradients, key=lambda each: isinstance(gradients[each], tf.IndexedSlices))
        dense = tf.convert_to_tensor(gradients[at])
        return gradients | {at: dense + tf.cast(overflow, dense.dtype)}

    def _build_optimizer(self, variables: list[Any]) -> None:
        """Keras 3.13 makes a graph that cannot run if it builds one inside a replica's step."""
        with tf.init_scope(), self._strategy.scope():
            self._optimizer.build(variables)

    def _add_to_sums(self, gradients: dict[int, Any], examples: Any) -> None:
        """Weighted by examples, so that a short batch counts for what it holds."""
        variables = self._model.trainable_variables
        # Every replica takes part in making a variable, so all decide before any does.
        missing = [place for place in gradients if place not in self._sums]
        if missing:
            tf.distribute.get_replica_context().merge_call(
                lambda _: self._make_sums({place: variables[place] for place in missing})
            )
        for place, gradient in gradients.items():
            total = self._sums[place]
            total.assign_add(tf.convert_to_tensor(gradient) * tf.cast(examples, total.dtype))

    def _make_sums(self, variables: dict[int, Any]) -> None:
        with tf.init_scope(), self._strategy.scope():
            for place, variable in variables.items():
                self._sums[place] = tf.Variable(
                    tf.zeros(variable.shape, variable.dtype),
                    trainable=False,
                    synchronization=tf.VariableSynchronization.ON_READ,
                    aggregation=tf.VariableAggregation.SUM,
                )
