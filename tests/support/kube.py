"""A real Kubernetes API server with the CRDs."""

import json
import os
import secrets
import ssl
import subprocess
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

import httpx2
import pytest

from helpers import ROOT
from services import free_port, program, wait_for

CRDS = Path(os.environ.get("SEQREC_TEST_CRDS", ROOT.parent / "shared" / "crds"))


def stand_in_crd(api_version, kind):
    """A definition that takes any object of a kind whose real one the tests do not have."""
    group, version = api_version.split("/")
    plural = f"{kind.lower()}s"
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"served": True, "storage": True, "schema": {"openAPIV3Schema": anything}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, **served}],
        },
    }


@contextmanager
def daemon(folder, name, *arguments):
    with (folder / f"{name}.log").open("wb") as log:
        command = [program(name), *map(str, arguments)]
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


class Kube:
    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        self._token = secrets.token_hex()
        (folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self.admin = self.config(self._token, "default")

    @cached_property
    def http(self):
        """The admin's client, for polling: starting kubectl takes many times as long."""
        return httpx2.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self._token}"},
            verify=ssl.create_default_context(cafile=self.folder / "apiserver.crt"),
            trust_env=False,
            timeout=60,
        )

    def config(self, token, namespace):
        authority = str(self.folder / "apiserver.crt")
        parts = {
            "cluster": {"server": self.url, "certificate-authority": authority},
            "user": {"token": token},
            "context": {"cluster": "test", "user": "test", "namespace": namespace},
        }
        values = {f"{kind}s": [{"name": "test", kind: part}] for kind, part in parts.items()}
        path = self.folder / f"{secrets.token_hex(4)}.kubeconfig"
        path.write_text(json.dumps(values | {"current-context": "test"}))
        return path

    def account(self, namespace, name):
        """A kubeconfig with no rights but that account's."""
        return self.config(self("-n", namespace, "create", "token", name).strip(), namespace)

    def run(self, *arguments, body=None):
        command = [program("kubectl"), f"--kubeconfig={self.admin}", f"--cache-dir={self.folder}"]
        text = None if body is None else json.dumps(body)
        return subprocess.run([*command, *arguments], input=text, text=True, capture_output=True)

    def __call__(self, *arguments, body=None):
        done = self.run(*arguments, body=body)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def items(self, namespace, kind, *arguments):
        return json.loads(self("-n", namespace, "get", kind, "-o=json", *arguments))["items"]

    def create(self, namespace, body):
        made = self("-n", namespace, "create", "--validate=strict", "-o=json", "-f-", body=body)
        return json.loads(made)

    def create_workflow(self, namespace):
        """What owns the pods of a KFP run. Deleting the run deletes it."""
        kind = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow"}
        return self.create(namespace, kind | {"metadata": {"generateName": "seqrec-"}})

    def set_status(self, namespace, kind, name, status):
        patch = ["--subresource=status", "--type=merge", "-p", json.dumps({"status": status})]
        return self.run("-n", namespace, "patch", kind, name, *patch)

    def install_crds(self, patterns=("*.yaml", "trainer-2.1/*.yaml")):
        files = [f"-f={path}" for pattern in patterns for path in CRDS.glob(pattern)]
        kinds = ("argoproj.io/v1alpha1", "Workflow"), ("ray.io/v1", "RayCluster")
        stand_ins = {"apiVersion": "v1", "kind": "List", "items": [stand_in_crd(*k) for k in kinds]}
        self("apply", "--server-side", *files, "-f-", body=stand_ins)
        # kubectl fails at once on a CRD that is too new to have any conditions.
        established = "wait", "--for=condition=Established", "crd", "--all"
        wait_for(lambda: self.run(*established).returncode == 0, "the CRDs", 60)

    def deploy(self, namespace, *variables):
        """As a user does, into a new namespace that admits only restricted pods."""
        if self.run("get", "namespace", namespace).returncode:
            self("create", "namespace", namespace)
        self(
            "label",
            "--overwrite",
            "namespace",
            namespace,
            "pod-security.kubernetes.io/enforce=restricted",
        )
        path = f"{Path(program('kubectl')).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            ["make", "-sC", ROOT, "deploy", f"NAMESPACE={namespace}", *variables],
            env=os.environ
            | {"KUBECONFIG": str(self.admin), "PATH": path, "HOME": str(self.folder)},
            text=True,
            capture_output=True,
        )
        assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr


@contextmanager
def api_server(folder, address="127.0.0.1", port=None, flags=("--endpoint-reconciler-type=none",)):
    if not CRDS.is_dir():
        pytest.skip("the CRDs are not under SEQREC_TEST_CRDS")
    port, etcd, peers = port or free_port(), *(f"http://127.0.0.1:{free_port()}" for _ in "ab")
    kube, key = Kube(folder, f"https://{address}:{port}"), folder / "accounts.key"
    subprocess.run(["openssl", "genrsa", "-out", key], check=True, capture_output=True)
    etcd_flags = [f"--{use}-client-urls={etcd}" for use in ("listen", "advertise")]
    api_flags = f"""--etcd-servers={etcd} --bind-address={address} --advertise-address={address}
        --secure-port={port} --cert-dir={folder} --token-auth-file=tokens.csv
        --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24
        --service-account-issuer=test --service-account-key-file={key}
        --service-account-signing-key-file={key}"""
    with ExitStack() as stack:
        stack.enter_context(daemon(folder, "etcd", *etcd_flags, f"--listen-peer-urls={peers}"))
        stack.enter_context(daemon(folder, "kube-apiserver", *api_flags.split(), *flags))
        wait_for(lambda: kube.run("get", "--raw=/readyz").returncode == 0, "the API server")
        yield kube
