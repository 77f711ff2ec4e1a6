"""A NumPy and pandas job. It prints a digest of what each step gives."""

import hashlib
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

ROWS = 300_000
CUSTOMERS = 5_000


def invent(random: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 3e7, ROWS), unit="s"),
            "customer": random.integers(0, CUSTOMERS, ROWS),
            "product": random.choice([f"item-{number}" for number in range(200)], ROWS),
            "price": random.gamma(2, 20, ROWS).round(2),
        }
    )


def through_csv(sales: pd.DataFrame) -> pd.DataFrame:
    return pd.read_csv(io.StringIO(sales.to_csv(index=False)), parse_dates=["when"])


def label_row_by_row(sales: pd.DataFrame) -> pd.Series:
    return sales.head(20_000).apply(lambda row: "dear" if row["price"] > 50 else row["product"], axis=1)


def show(step: str, result: pd.DataFrame | pd.Series | np.ndarray) -> None:
    hashes = pd.util.hash_pandas_object(pd.DataFrame(result)).to_numpy()
    print(f"{step}: {hashlib.sha256(hashes.tobytes()).hexdigest()[:16]}")


def main() -> None:
    random = np.random.default_rng(1)
    show("csv", sales := through_csv(invent(random)))
    totals = sales.groupby("customer")["price"].agg(["sum", "median", "count"])
    show("merge", sales.merge(totals, on="customer").sort_values(["sum", "when"], kind="stable"))
    show("rolling", sales.set_index("when").sort_index()["price"].resample("h").sum().rolling(24).mean())
    show("strings", sales["product"].str.upper().str.replace("-", " ").value_counts())
    show("apply", label_row_by_row(sales))
    table = sales.pivot_table(index="customer", columns="product", values="price", fill_value=0).to_numpy()
    show("svd", np.linalg.svd(table, full_matrices=False).S)
    with ThreadPoolExecutor(4) as pool:
        signals = random.normal(size=(8, 1 << 19))
        show("fft", np.concatenate(list(pool.map(lambda row: np.sort(abs(np.fft.rfft(row))), signals))))


if __name__ == "__main__":
    main()
