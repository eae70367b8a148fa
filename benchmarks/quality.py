"""Test HR@10 and NDCG@10 on MovieLens-1M. Name recipes to run only those."""

import sys

from harness import run_seqrec, verdict

TARGETS = {"hstu": (0.330, 0.195), "sasrec-paper": (0.280, 0.157)}


def main() -> None:
    lines = ["| Recipe | HR@10 | NDCG@10 (95% interval) | Wall time | Target |", "|---" * 5 + "|"]
    for recipe in sys.argv[1:] or TARGETS:
        run = run_seqrec(recipe)
        hr, ndcg = (run.result["metrics"]["test"][name] for name in ("hr@10", "ndcg@10"))
        low, high = run.result["intervals"]["test"]["ndcg@10"]
        target = "none"
        if recipe in TARGETS:
            least_hr, least_ndcg = TARGETS[recipe]
            met = verdict(hr >= least_hr and ndcg >= least_ndcg)
            target = f"{least_hr:.3f} / {least_ndcg:.3f}: {met}"
        lines.append(
            f"| {recipe} | {hr:.4f} | {ndcg:.4f} ({low:.4f} to {high:.4f}) "
            f"| {run.seconds:.0f} s | {target} |"
        )
    for name, metrics in run.result["baselines"].items():
        lines.append(f"| {name} | {metrics['hr@10']:.4f} | {metrics['ndcg@10']:.4f} | | |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
