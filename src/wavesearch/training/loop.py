"""The training loop, shared by every network."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.exc import BackendCompilerFailed
from torch._inductor.exc import GPUTooOldForTriton, TritonMissing

from wavesearch.errors import RunError
from wavesearch.files import compute_digest
from wavesearch.hardware import (
    describe_hardware,
    get_peak_memory_mb,
    set_torch_threads,
)
from wavesearch.runs.custom_code import CUSTOM_FILES, wrap_custom_errors
from wavesearch.runs.run import CHECKPOINT_FILE, Run, RunConfig, find_run
from wavesearch.runs.weights import load_weights_strict, read_weights
from wavesearch.streams import isolate_user_code
from wavesearch.training.checkpoint import (
    DATA_INPUT,
    DISTRICTS_INPUT,
    MODEL_FILE_INPUT,
    TEACHER_FILE_INPUT,
    CheckpointMismatchError,
    TrainingState,
    read_matching_checkpoint,
    restore_checkpoint,
    save_checkpoint,
)
from wavesearch.training.distributed import (
    average_gradients,
    gather_from_ranks,
    get_process_count,
    get_rank,
    join_process_group,
    share_run,
    sum_over_ranks,
)
from wavesearch.training.log import TrainingLog
from wavesearch.training.migration import migrate_recipe
from wavesearch.training.optimizers import Optimizer, get_learning_rate_multiplier
from wavesearch.training.output import OutputDirectory
from wavesearch.training.recipe import Recipe
from wavesearch.training.signals import StepAborted, defer_stop_signals
from wavesearch.training.task import Task

type TaskFactory = Callable[[Recipe, torch.device], Task[Any, Any]]


@dataclass(frozen=True)
class TrainingOptions:
    """Options of one training process. They are not in the recipe, and may differ on resume."""

    device: str = "cpu"
    threads: int | None = None
    minutes: float = math.inf  # save and stop after this time
    overwrite: bool = False
    checkpoint_seconds: float = 60.0


@isolate_user_code()
def train(
    recipe: Recipe, create_task: TaskFactory, output_directory: Path, options: TrainingOptions
) -> Run | None:
    """Train `recipe` into `output_directory`, resuming from a checkpoint there.

    Return the finished run, or None if Ctrl-C, SIGTERM or `options.minutes` stopped it. Under
    torchrun every rank calls this; only rank 0 touches `output_directory`, and returns a run.
    """
    output = OutputDirectory(output_directory, options.overwrite)
    with (
        suppress(StepAborted),
        join_process_group(options.device) as device,
        wrap_custom_errors(recipe.custom_code.get("model")),
        _wrap_compiler_errors(),
    ):
        if get_rank() == 0:
            output.validate({})  # before the slow construction of the task
            recipe = recipe if options.overwrite else migrate_recipe(recipe, output.checkpoint_path)
        recipe = gather_from_ranks(recipe)[0]
        with share_run(recipe.init_from) as init_from:
            recipe = recipe.model_copy(update={"init_from": init_from})
            return _Trainer(recipe, create_task, output, options, device).run()
    return None


class _Trainer:
    def __init__(
        self,
        recipe: Recipe,
        create_task: TaskFactory,
        output: OutputDirectory,
        options: TrainingOptions,
        device: torch.device,
    ) -> None:
        self.recipe, self.output, self.options = recipe, output, options
        parent = find_run(recipe.init_from) if recipe.init_from else None
        set_torch_threads(options.threads)
        torch.manual_seed(recipe.seed)
        self.custom_code = recipe.custom_code
        # Read once, since a file may be edited during training.
        self.sources = {
            role: code.file.read_bytes() for role, code in self.custom_code.items() if code.file
        }
        task = self.task = create_task(recipe, device)
        # A resumed run needs no initial weights, and an upgrade may have replaced them.
        has_checkpoint = gather_from_ranks(output.checkpoint_path.exists())[0]
        is_resuming = has_checkpoint and not options.overwrite
        if parent and not is_resuming:
            weights = read_weights(parent.weights_path)
            defaults = {key: field.default for key, field in task.size_class.model_fields.items()}
            parent_size = defaults | parent.config.size
            size = ", ".join(f"{key} = {json.dumps(value)}" for key, value in parent_size.items())
            hint = f"To start from that run, give the recipe its network, model and [size]: {size}."
            load_weights_strict(task.model, weights, parent.weights_path, hint)
        self.compute_loss = average_gradients(task.model, task.compute_loss)
        self.optimizer = Optimizer(task.model, task.get_block_matrices(), recipe.optimizer)
        self.state = TrainingState()
        # Evaluation reads `trained_on` to detect overlap, so it must hold for every step.
        inherited = parent.config.trained_on if parent else ()
        added = [footprint for footprint in task.trained_on if footprint not in inherited]
        self.trained_on = [*inherited, *added]
        self.inputs = self._compute_input_digests()

    def _compute_input_digests(self) -> dict[str, str]:
        inputs = {
            DISTRICTS_INPUT: compute_digest(self.trained_on),
            MODEL_FILE_INPUT: compute_digest(self.sources.get("model")),
        }
        if "teacher" in self.sources:
            inputs[TEACHER_FILE_INPUT] = compute_digest(self.sources["teacher"])
        if self.task.data_digests:
            footprints = [footprint | {"source_digest": None} for footprint in self.trained_on]
            inputs[DATA_INPUT] = compute_digest(self.task.data_digests, footprints)
        return inputs

    def run(self) -> Run | None:
        if self.task.rank:
            self._resume(None)
            self._run_steps(None)
            return None
        with self.output.lock():
            # Again, since another process may have finished.
            result_files = dict.fromkeys(self.task.result_file_names, b"")
            self.output.validate(self._get_extra_files() | result_files)
            self._resume(self._read_checkpoint())
            with closing(TrainingLog(self.output, self.state, self.recipe)) as log:
                self._run_steps(log)
            if self.state.step < self.recipe.steps:
                return None
            config = self._create_run_config()
            model = self.task.model.half() if self.recipe.half_weights else self.task.model
            extra_files = self._get_extra_files() | self.task.create_result_files()
            return self.output.write_run(config, model, self.state, extra_files)

    def _get_extra_files(self) -> dict[str, bytes]:
        sources = {CUSTOM_FILES[role]: source for role, source in self.sources.items()}
        return self.task.get_extra_files() | sources

    def _read_checkpoint(self) -> dict[str, Any] | None:
        if not (path := self.output.checkpoint_path).exists():
            return None
        try:
            return read_matching_checkpoint(path, self.inputs, self.recipe)
        except CheckpointMismatchError:
            if not self.options.overwrite:
                raise
            # An upgrade can cause a mismatch under an unchanged command, so it is not deleted.
            self.output.rename_to_backup(CHECKPOINT_FILE)
            return None

    def _resume(self, local_checkpoint: dict[str, Any] | None) -> None:
        """Restore the checkpoint of rank 0, since other machines need not share its disk."""
        if checkpoint := gather_from_ranks(local_checkpoint)[0]:
            self.state = restore_checkpoint(checkpoint, self.task, self.optimizer)

    def _save_checkpoint(self) -> None:
        path = self.output.checkpoint_path
        save_checkpoint(path, self.inputs, self.task, self.optimizer, self.state)

    def _run_steps(self, log: TrainingLog | None) -> None:
        """Train until the last step, the time limit or a signal. Only rank 0 has a `log`."""
        recipe, state, options = self.recipe, self.state, self.options
        start_time = checkpoint_time = time.monotonic()
        earlier_seconds, earlier_cpu_seconds = state.seconds, state.cpu_seconds
        start_cpu_time = time.process_time()
        validation_steps = {
            recipe.steps * (index + 1) // recipe.validations for index in range(recipe.validations)
        }
        should_stop, first_step = 0.0, state.step
        with defer_stop_signals(lambda: state.step > first_step) as stop_requested:
            while state.step < recipe.steps and not should_stop:
                loss = self._run_step()
                if log:
                    log.add_step(loss, self.task.loss_terms)
                    if state.step in validation_steps:
                        log.add_validation(self._validate())
                now = time.monotonic()
                # The ranks must agree on these, since each step and checkpoint needs all of them.
                should_stop, should_save, cpu_seconds = sum_over_ranks(
                    stop_requested.is_set() or now - start_time >= options.minutes * 60,
                    now - checkpoint_time >= options.checkpoint_seconds,
                    time.process_time() - start_cpu_time,
                )
                state.seconds = earlier_seconds + now - start_time
                state.cpu_seconds = earlier_cpu_seconds + cpu_seconds
                if should_save and not should_stop:
                    self._save_checkpoint()
                    checkpoint_time = now
                    if log:
                        log.print_progress()
        self._save_checkpoint()  # also after the last step, in case writing the run fails

    def _run_step(self) -> torch.Tensor:
        """Run one step, and return its detached loss."""
        recipe, step = self.recipe, self.state.step
        loss = self.compute_loss(step)
        if loss.requires_grad:
            loss.backward()  # type: ignore[no-untyped-call]
            self.optimizer.step(get_learning_rate_multiplier(step, recipe.steps, recipe.optimizer))
        self.task.advance_samples(step)
        self.state.step += 1
        return loss.detach()

    def _validate(self) -> dict[str, float]:
        self.task.model.eval()
        success_rates = self.task.validate()
        self.task.model.train()
        return success_rates

    def _create_run_config(self) -> RunConfig:
        stored_names = {role: code.stored_name for role, code in self.custom_code.items()}
        return RunConfig(
            network=self.recipe.network,
            model=stored_names.get("model"),
            teacher=stored_names.get("teacher"),
            size=self.task.size.model_dump(mode="json"),
            trained_on=tuple(self.trained_on),
            recipe=self.recipe.to_shareable_dict(),
            training={
                "parameters": sum(parameter.numel() for parameter in self.task.model.parameters()),
                "minutes": round(self.state.seconds / 60, 1),
                "cpu_minutes": round(self.state.cpu_seconds / 60, 1),
                "threads": torch.get_num_threads(),
                "processes": get_process_count(),
                "peak_memory_mb": get_peak_memory_mb(),
                "hardware": describe_hardware(),
                "torch": str(torch.__version__),
            },
        )


@contextmanager
def _wrap_compiler_errors() -> Iterator[None]:
    try:
        yield
    except (BackendCompilerFailed, GPUTooOldForTriton, TritonMissing) as error:
        cause = str(getattr(error, "inner_exception", error)).partition("\n\n")[0]
        raise RunError(
            f"torch.compile failed: {cause}. It needs a C++ compiler, free space in the temporary "
            "directory and, on a GPU, Triton. To do without it, train with --set compile=false."
        ) from error
