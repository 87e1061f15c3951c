"""From a CSV file to a verified model, on a network. With `assay devnet --solvers 1` running, it needs no settings.

Usage: python examples/fine_tune.py DATA.csv [MODEL]
"""

import sys

import assay


def main(data: str, model: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    job = assay.init_job(data, "job.toml", model)
    report = assay.check_job(job)
    print(f"{report.rows:,} rows, with {report.trained_tokens:,} tokens to train on")

    with assay.Client() as client:
        print(f"It should cost {client.quote(job).total} {client.symbol}")
        number = client.submit(job).job
        for status in client.watch(number):
            print(f"{status.done} of {status.tasks} tasks. {status.reason}")
        downloaded = client.download(number, "trained")
        verification = client.verify(number, downloaded.out, sample=1)
    print(f"{downloaded.out} is {'verified' if verification.verified else 'not verified'}")


if __name__ == "__main__":
    main(*sys.argv[1:])
