"""Register: one numbered version for the run, which is promoted if nothing holds it."""

import shutil
from pathlib import Path

from seqrec.contracts import USER_TABLE, USERS, Json
from seqrec.stages.evaluation.report import write_report
from seqrec.stages.evaluation.results import EXAMPLES, EvaluationResult, GateResult
from seqrec.stages.ingest import table_read
from seqrec.stages.results import TRAINING, IngestResult, Lineage, Registration, TrainResult
from seqrec.stages.run.parent import PARENT
from seqrec.stages.run.privacy import redact_path
from seqrec.stages.run.state import Run
from seqrec.stages.screening import day_report, left_out_inputs
from seqrec.store.artifacts import Artifact, find_artifact
from seqrec.store.documents import now
from seqrec.store.registry import CHAMPION, Index, Registry, Version


def register(run: Run) -> Json:
    """The run's `Registration`, as this stage's keys of `--json`. A repeat returns the same."""
    if run.record.registration is None:
        evaluated = run.artifact("evaluate")
        registration = _same_as_champion(run, evaluated) or _add_version(run, evaluated)
        run.record.registration = registration.as_json()
        run.save()
    return run.record.registration


def _same_as_champion(run: Run, evaluated: Artifact) -> Registration | None:
    registry = Registry(run.storage)
    index = registry.find(run.record.name)
    if index is None or CHAMPION not in index.aliases or index.version_of_run(run.id):
        return None
    number = index.aliases[CHAMPION]
    champion = find_artifact(run.storage, index.versions[number].model)
    if champion is None or champion.manifest.inputs["evaluate"] != evaluated.key:
        return None
    # Night after night, this is what an export that has stopped looks like, unless it is a holiday.
    days = day_report(run)
    closure = days.closure if days else None
    checks = {"new_events": closure is not None}
    registry.change(run.record.name, lambda index: index.judge(run.id, checks, days))
    reason = f"The data and the recipe are the champion's own, so version {number} stays."
    if closure:
        reason += f" {closure}"
    return Registration(version=number, promoted=False, held=closure is None, reason=reason)


def _add_version(run: Run, evaluated: Artifact) -> Registration:
    # The artifacts come first, so that the one swap of the index is the whole commit.
    model = _model_artifact(run, evaluated)
    users = _users_artifact(run)
    gate = EvaluationResult.of(evaluated).gate
    days = day_report(run)

    def add(index: Index) -> Registration:
        number = index.version_of_run(run.id)
        if number is None:
            hold = _reason_to_hold(run, index, gate)
            promoted = hold is None and run.record.promote
            number = index.add(
                Version(
                    run_id=run.id,
                    created=now(),
                    model=model.key,
                    users=users.key,
                    promoted=promoted,
                    held=hold is not None,
                    data_passed=gate.data_passed,
                    reason=_explain(run, index, hold),
                )
            )
            index.judge(run.id, {check.name: check.passed for check in gate.checks}, days)
            if promoted:
                index.point(CHAMPION, number, "passed the gate")
        outcome = index.versions[number].model_dump(include={"promoted", "held", "reason"})
        return Registration(version=number, **outcome)

    return Registry(run.storage).change(run.record.name, add)


def _reason_to_hold(run: Run, index: Index, gate: GateResult) -> str | None:
    if not gate.passed:
        return f"The gate holds it. {' '.join(gate.reasons)}"
    if index.pin:
        return (
            f"It passed the gate, but the champion is pinned ({index.pin.reason}) until "
            f"`seqrec models unpin {run.record.name}`."
        )
    if index.aliases.get(CHAMPION) != run.record.parent:
        return "It passed the gate, but the champion has changed since the run began."
    return None


def _explain(run: Run, index: Index, hold: str | None) -> str:
    if hold is None and run.record.promote:
        return "It passed the gate, and is the champion."
    champion = index.aliases.get(CHAMPION)
    stays = f"Version {champion} stays the champion" if champion else "There is no champion yet"
    return (
        f"{hold or 'It passed the gate, but this run was told not to promote.'} {stays}. To serve "
        f"this one, run `seqrec models promote {run.record.name}@{index.last_version + 1}`."
    )


def _model_artifact(run: Run, evaluated: Artifact) -> Artifact:
    """A copy of the weights and the evaluation, which outlives the stages' artifacts."""
    trained = run.artifact("train")
    result = EvaluationResult.of(evaluated)

    def write(folder: Path) -> Json:
        for stage in (trained, evaluated):
            private = shutil.ignore_patterns(EXAMPLES, USERS)
            shutil.copytree(stage.folder, folder, ignore=private, dirs_exist_ok=True)
        # Without its samples: they are users' events, and a model cannot be edited to forget one.
        write_report(folder, run, result)
        lineage = _lineage(run, trained, evaluated)
        (folder / "lineage.json").write_text(lineage.model_dump_json(indent=2), encoding="utf-8")
        training = TrainResult.of(trained)
        (folder / TRAINING).write_text(training.model_dump_json(indent=2), encoding="utf-8")
        return {
            "task": run.recipe.task,
            "goal": result.goal,
            "metrics": result.of_model("metrics"),
            "verdict": result.verdict.as_json(),
            "gate": result.gate.as_json(),
            "recipe": training.recipe,
            "lineage": lineage.as_json(),
        }

    inputs = {"run_id": run.id, "evaluate": evaluated.key}
    return run.make(f"models/{run.record.name}/model", inputs, {}, write)


def _lineage(run: Run, trained: Artifact, evaluated: Artifact) -> Lineage:
    record = run.record
    return Lineage(
        run_id=run.id,
        parent=record.parent,
        start=TrainResult.of(trained).start,
        data=record.data and redact_path(record.data, run.recipe),
        files=[{"path": file["path"], "sha256": file["sha256"]} for file in record.files],
        table=table_read(run),
        counts=IngestResult.of(run.artifact("ingest")).data,
        split=run.artifact("preprocess").summary,
        artifacts={stage: done.artifact for stage, done in record.stages.items()},
        parents={
            "train": trained.manifest.inputs[PARENT],
            "evaluate": evaluated.manifest.inputs[PARENT],
        },
        source=trained.manifest.source,
    )


def _users_artifact(run: Run) -> Artifact:
    """All that serving knows of users. It is apart from the model, so that one can be erased."""
    trained = run.artifact("train")
    folders = (each.folder / USERS for each in (run.artifact("preprocess"), trained))
    sources = [folder for folder in folders if folder.exists()]

    def write(folder: Path) -> Json:
        for source in sources:
            shutil.copytree(source, folder, dirs_exist_ok=True)
        return {}

    # Histories alone are shared by all versions on the same data.
    inputs = {"ingest": run.artifact("ingest").key} | left_out_inputs(run)
    if table := run.artifact("preprocess").manifest.checksums.get(f"{USERS}/{USER_TABLE}"):
        inputs["user table"] = table
    if trained.folder / USERS in sources:
        inputs["train"] = trained.key
    return run.make(f"models/{run.record.name}/users", inputs, {"task": run.recipe.task}, write)
