"""Stand-ins for the KFP backend, 2.15 to 2.17: its HTTP API, and Argo's way of running tasks."""

import copy
import json
import re
import threading
import time
import uuid
from graphlib import TopologicalSorter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import yaml

from helpers import ROOT

PIPELINE = ROOT / "pipelines" / "seqrec.yaml"
# What a schedule of the last release holds.
RELEASED_PIPELINE = ROOT / "tests" / "launch" / "released" / "seqrec.yaml"
_IDS = {"experiments": "experiment_id", "runs": "run_id", "recurringruns": "recurring_run_id"}


def unknown_field(version, spec):
    """The backend parses strictly. These are the fields of the SDK that not every one knows."""
    since = {"policy": (2, 18), "optional": (2, 15)}
    text = json.dumps(spec)
    return next((f for f, first in since.items() if version < first and f'"{f}":' in text), None)


class Api(ThreadingHTTPServer):
    """Keeps what it is sent. A run takes the next of `states` each time that it is read."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.stored = {kind: {} for kind in _IDS}
        self.states, self.token = ["SUCCEEDED"], None
        self.version = (2, 17)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def all(self, kind):
        return list(self.stored[kind].values())

    def answer(self, method, path, query, body):
        kind, _, rest = path.removeprefix("/apis/v2beta1/").partition("/")
        key, _, action = rest.partition(":")
        if kind == "healthz":
            return 200, {
                "multi_user": bool(self.token),
                "tag_name": "{}.{}.0".format(*self.version),
            }
        if not key:
            return self._create(kind, body) if method == "POST" else self._list(kind, query)
        if key not in self.stored[kind]:
            return 404, {"message": f"{key} was not found"}
        found = self.stored[kind][key]
        if method == "DELETE":
            del self.stored[kind][key]
        elif action:
            found["mode"], found["status"] = action.upper(), f"{action.upper()}D"
        elif kind == "runs":
            found["state"] = self.states.pop(0) if len(self.states) > 1 else self.states[0]
            if found["state"] == "outage":
                return 503, {"message": "away"}
        return 200, found

    def _create(self, kind, body):
        if kind != "experiments":
            if field := unknown_field(self.version, body["pipeline_spec"]):
                return 400, {"message": f'unknown field "{field}"'}
            spec = body["pipeline_spec"]["pipeline_spec"]
            declared = spec["root"]["inputDefinitions"]["parameters"]
            for name, value in body["runtime_config"].get("parameters", {}).items():
                if name not in declared or not isinstance(value, str):
                    return 400, {"message": f"{name} is not a string parameter"}
            experiment = self.stored["experiments"][body["experiment_id"]]
            body["namespace"] = experiment.get("namespace")
        body |= {_IDS[kind]: str(uuid.uuid4()), "created_at": "2026-01-01T00:00:00Z"}
        if kind == "recurringruns":
            body["status"] = f"{body['mode']}D"
        self.stored[kind][body[_IDS[kind]]] = body
        return 200, body

    def _list(self, kind, query):
        found = [
            o for o in self.all(kind) if (o.get("namespace") or "") == query.get("namespace", "")
        ]
        if kind == "experiments":
            return 200, {kind: found}
        # One on each page, so that paging is used.
        at = int(query.get("page_token", 0))
        more = {"next_page_token": str(at + 1)} if at + 1 < len(found) else {}
        return 200, {"recurringRuns": found[at : at + 1]} | more


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        url, api = urlsplit(self.path), self.server
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status, answer = 401, {"message": "no identity"}
        if not api.token or self.headers.get("Authorization") == f"Bearer {api.token}":
            query = {key: value for key, (value,) in parse_qs(url.query).items()}
            status, answer = api.answer(self.command, url.path, query, body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST = do_DELETE = _serve

    def log_message(self, *arguments):
        pass


class PodFailed(Exception):
    """The step exited with a code other than 0."""


class PodLost(Exception):
    """The step's pod was deleted, which Argo calls an error."""


class RunCancelled(Exception):
    pass


class RunDeleted(Exception):
    pass


class Driver:
    """Runs a compiled pipeline. A reference that the backend could not resolve is a KeyError.

    `execute` takes a task's name and its pod. It returns what the step wrote to its output file,
    or raises one of the exceptions above.
    """

    def __init__(self, execute, file=PIPELINE, version=(2, 17), clock=time.monotonic):
        self._spec, platforms = yaml.safe_load_all(file.read_text())
        assert not unknown_field(version, [self._spec, platforms])
        self._kubernetes = platforms["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
        self._execute = execute
        self._retried = PodLost if version == (2, 17) else PodFailed
        self._clock = clock
        self._state = "COMPLETE"
        self.run_id = str(uuid.uuid4())
        self.upload_variables = set()
        """The variables from which KFP's launcher would take an address or keys for its uploads."""

    def run(self, **parameters):
        """Whether the run succeeds."""
        declared = self._spec["root"]["inputDefinitions"]["parameters"]
        assert set(parameters) <= set(declared)
        defaults = {name: each["defaultValue"] for name, each in declared.items()}
        try:
            return self._dag(self._spec["root"]["dag"], defaults | parameters) is not None
        except RunDeleted:
            return False

    def _dag(self, dag, inputs):
        tasks, outputs = dag["tasks"], {}
        order = TopologicalSorter({n: task.get("dependentTasks", []) for n, task in tasks.items()})
        for name in order.static_order():
            task = tasks[name]
            if None in outputs.values() and "triggerPolicy" not in task:
                return None
            given = task["inputs"]["parameters"].items()
            values = {key: self._value(source, inputs, outputs) for key, source in given}
            component = self._spec["components"][task["componentRef"]["name"]]
            if "dag" in component:
                outputs[name] = self._dag(component["dag"], values)
            else:
                pod = self._pod(component, values, lambda s: self._value(s, inputs, outputs))
                outputs[name] = self._step(name, pod, task.get("retryPolicy", {}))
        return None if None in outputs.values() else {}

    def _step(self, name, pod, policy):
        """The step's output parameters, or None if no attempt succeeds."""
        deadline = self._clock() + int(policy.get("backoffMaxDuration", "0s").removesuffix("s"))
        for _ in range(1 + policy.get("maxRetryCount", 0)):
            try:
                return self._attempt(name, pod)
            except (PodFailed, PodLost, RunCancelled) as error:
                ending = error
            left = int(deadline - self._clock())
            if not isinstance(ending, self._retried) or left <= 0:
                break
            pod["spec"]["activeDeadlineSeconds"] = left
        # Only a launcher that outlives its step can record a failure.
        self._state = "FAILED" if isinstance(ending, PodFailed) else "RUNNING"
        return None

    def _attempt(self, name, pod):
        output = self._execute(name, copy.deepcopy(pod))
        for listed in output.get("artifacts", {}).values():
            if _has_null([artifact["metadata"] for artifact in listed["artifacts"]]):
                raise PodFailed
            names = (each["name"] for each in pod["spec"]["containers"][0]["env"])
            self.upload_variables |= {name for name in names if name.startswith("AWS_")}
        return output.get("parameterValues", {})

    def _value(self, source, inputs, outputs):
        ((kind, detail),) = source.items()
        if kind == "componentInputParameter":
            return inputs[detail]
        if kind == "taskOutputParameter":
            return outputs[detail["producerTask"]][detail["outputParameterKey"]]
        if kind == "taskFinalStatus":
            return {"state": self._state}
        return {"{{$.pipeline_job_uuid}}": self.run_id}.get(detail["constant"], detail["constant"])

    def _pod(self, component, values, resolve):
        def filled(text):
            found = re.fullmatch(r"\{\{\$\.inputs\.parameters\['(.+)'\]\}\}", text)
            return values[found[1]] if found else text

        container = self._spec["deploymentSpec"]["executors"][component["executorLabel"]][
            "container"
        ]
        extra, sizes = self._kubernetes[component["executorLabel"]], container["resources"]
        limits = {k: filled(sizes[f"resource{k.title()}Limit"]) for k in ("cpu", "memory")}
        if gpus := sizes.get("accelerator"):
            limits[gpus["resourceType"]] = filled(gpus["resourceCount"])
        environment = [
            {"name": each["name"], "valueFrom": {"fieldRef": {"fieldPath": each["fieldPath"]}}}
            for each in extra["fieldPathAsEnv"]
        ]
        for kind in ("secret", "configMap"):
            for source in extra[f"{kind}AsEnv"]:
                place = {
                    "name": resolve(source[f"{kind}NameParameter"]),
                    "optional": source["optional"],
                }
                environment += [
                    {
                        "name": e["envVar"],
                        "valueFrom": {f"{kind}KeyRef": place | {"key": e[f"{kind}Key"]}},
                    }
                    for e in source["keyToEnv"]
                ]
        defined = component.get("outputDefinitions", {})
        artifacts = {
            name: {"artifacts": [{"type": each["artifactType"], "uri": f"/tmp/outputs/{name}"}]}
            for name, each in defined.get("artifacts", {}).items()
        }
        # The kubelet shows this file in the pod's status.
        outputs = {"artifacts": artifacts, "outputFile": "/dev/termination-log"}
        given = json.dumps({"inputs": {"parameterValues": values}, "outputs": outputs})
        main = {
            "name": "main",
            "image": filled(container["image"]),
            "command": container["command"],
            "args": [given if each == "{{$}}" else each for each in container["args"]],
            "env": environment,
            "resources": {"limits": limits},
        }
        volumes = []
        for number, each in enumerate(extra.get("secretAsVolume", [])):
            secret = {
                "secretName": resolve(each["secretNameParameter"]),
                "optional": each["optional"],
            }
            volumes.append({"name": f"secret-{number}", "secret": secret})
            mount = {"name": f"secret-{number}", "mountPath": each["mountPath"]}
            main.setdefault("volumeMounts", []).append(mount)
        pulls = [
            {"name": resolve(each["secretNameParameter"])} for each in extra["imagePullSecret"]
        ]
        spec = {"containers": [main], "imagePullSecrets": pulls, "restartPolicy": "Never"}
        spec["volumes"] = volumes
        return {"apiVersion": "v1", "kind": "Pod", "metadata": extra["podMetadata"], "spec": spec}


def _has_null(value):
    if isinstance(value, dict):
        return any(map(_has_null, value.values()))
    return any(map(_has_null, value)) if isinstance(value, list) else value is None
