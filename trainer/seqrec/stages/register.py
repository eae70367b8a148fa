"""Register: one numbered version for the run. The first is champion, and later ones are held."""

import json
import shutil
from pathlib import Path

from seqrec.contracts import USERS, Json
from seqrec.stages.results import model_metrics
from seqrec.stages.run import Run
from seqrec.store.artifacts import Artifact, make_artifact, open_artifact
from seqrec.store.documents import now
from seqrec.store.registry import CHAMPION, Index, Registry, Version


def register(run: Run) -> Json:
    """`version`, `promoted` and `reason`. A repeat returns the same."""
    evaluated = run.artifact("evaluate")
    if run.record.registration is None:
        run.record.registration = _same_as_champion(run, evaluated) or _add_version(run, evaluated)
        run.save()
    return run.record.registration


def _same_as_champion(run: Run, evaluated: Artifact) -> Json | None:
    index = Registry(run.storage).find(run.record.name)
    if index is None or index.version_of_run(run.id):
        return None
    number = index.aliases[CHAMPION]
    champion = open_artifact(run.storage, index.versions[number].model)
    if champion.manifest.inputs["evaluate"] != evaluated.key:
        return None
    reason = f"The data and the recipe are the champion's own, so version {number} stays."
    return {"version": number, "promoted": False, "reason": reason}


def _add_version(run: Run, evaluated: Artifact) -> Json:
    # The artifacts come first, so that the one swap of the index is the whole commit.
    model, users, name = _model_artifact(run, evaluated), _users_artifact(run), run.record.name

    def add(index: Index) -> Json:
        number = index.version_of_run(run.id)
        if number is None:
            champion = index.aliases.get(CHAMPION)
            reason = "The first version becomes the champion."
            if champion is not None:
                reason = (
                    f"Version {champion} stays the champion. To serve this one, run "
                    f"`seqrec models promote {name}@{index.last_version + 1}`."
                )
            number = index.add(
                Version(
                    run_id=run.id,
                    created=now(),
                    model=model.key,
                    users=users.key,
                    promoted=champion is None,
                    reason=reason,
                )
            )
            if champion is None:
                index.crown(number, "the first version")
        version = index.versions[number]
        return {"version": number, "promoted": version.promoted, "reason": version.reason}

    return Registry(run.storage).change(name, add)


def _model_artifact(run: Run, evaluated: Artifact) -> Artifact:
    """A copy, so that the model outlives the stages' artifacts."""
    trained, results = run.artifact("train"), evaluated.summary

    def write(folder: Path) -> Json:
        for stage in (trained, evaluated):
            shutil.copytree(stage.folder, folder, dirs_exist_ok=True)
        lineage = {
            "run_id": run.id,
            "parent": run.record.parent,
            "data": run.record.data,
            "files": [{"path": f["path"], "sha256": f["sha256"]} for f in run.record.files],
            "counts": run.artifact("ingest").summary["data"],
            "split": run.artifact("preprocess").summary,
            "artifacts": {stage: done.artifact for stage, done in run.record.stages.items()},
            "source": trained.manifest.source,
        }
        (folder / "lineage.json").write_text(json.dumps(lineage, indent=2))
        return {
            "task": run.recipe.task,
            "goal": results["goal"],
            "metrics": model_metrics(results),
            "verdict": results["verdict"],
            "recipe": trained.summary["recipe"],
            "lineage": lineage,
        }

    inputs = {"run_id": run.id, "evaluate": evaluated.key}
    return make_artifact(run.storage, f"models/{run.record.name}/model", inputs, {}, write)


def _users_artifact(run: Run) -> Artifact:
    prepared = run.artifact("preprocess")

    def write(folder: Path) -> Json:
        shutil.copytree(prepared.folder / USERS, folder, dirs_exist_ok=True)
        return {}

    inputs = {"ingest": run.artifact("ingest").key}
    return make_artifact(run.storage, f"models/{run.record.name}/users", inputs, {}, write)
