"""The TorchX component. TorchX reads its annotations when it runs, so they cannot be postponed."""

import json
import os
import re
import socket
import sys

from torchx import specs

from seqrec.store.locations import without_password
from seqrec.store.locations.table_urls import PASSWORD_VARIABLE


def run(
    recipe: str | None = None,
    data: str | None = None,
    store: str | None = None,
    name: str | None = None,
    run_id: str | None = None,
    settings: list[str] | None = None,
    j: str = "1x1",
) -> specs.AppDef:
    """Ingest, preprocess, train, evaluate and register, under an elastic torchrun.

    Args:
        recipe: a built-in name or a YAML file (default: hstu)
        data: a file, a folder, a glob or a table (default: the demo)
        store: a folder or an s3:// URI (default: $SEQREC_STORE, then ./seqrec-store)
        name: the model's name
        run_id: the run to start or to resume (default: the app's id)
        settings: keys of the recipe, as in train.epochs=5,train.seed=1
        j: NODESxWORKERS, as in 1x2
    """
    shape = re.fullmatch(r"(?:([1-9][0-9]*)x)?([1-9][0-9]*)", j)
    if shape is None:
        sys.exit(f"Error: -j cannot be '{j}'. Write NODESxWORKERS, as in 1x2.")
    nodes = int(shape[1] or 1)
    workers = int(shape[2])
    for text in (data or "", *(setting.partition("=")[2] for setting in settings or [])):
        if without_password(text) != text:
            sys.exit(f"Error: TorchX would show the URL's password. Set {PASSWORD_VARIABLE}.")
    store = store or os.environ.get("SEQREC_STORE") or None
    flags = {"data": data, "store": store, "name": name, "run-id": run_id}
    arguments = [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
    arguments += [f"--set={setting}" for setting in settings or []]
    if recipe is not None:
        arguments.append(recipe)
    # TorchX expands ${...} in the arguments, and turns $$ into $.
    arguments = [argument.replace("$", "$$") for argument in arguments]
    if run_id is None:
        arguments.append(f"--run-id={specs.macros.app_id}")
    job = {
        "id": specs.macros.app_id,
        "node": specs.macros.replica_id,
        "host_variable": specs.macros.rank0_env,
        "port": _free_port() if nodes > 1 else 0,
        "nodes": nodes,
        "workers": workers,
    }
    role = specs.Role(
        name="seqrec",
        image=str(specs.NONE),
        entrypoint=sys.executable,
        args=["-m", "seqrec.launch.node", json.dumps(job), "run", *arguments],
        num_replicas=nodes,
    )
    return specs.AppDef("seqrec", [role])


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
