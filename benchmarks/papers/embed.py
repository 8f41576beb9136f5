"""Make the embeddings from the images of CIFAR-100 (Krizhevsky 2009). Needs timm."""

import argparse
import pickle
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


@torch.no_grad()
def features(images: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return the roots of the means of a ResNet-18's last two stages, at 64 pixels."""
    import timm

    network = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True).eval()
    mean, std = (torch.tensor(network.pretrained_cfg[x])[:, None, None] for x in ("mean", "std"))
    parts = []
    for batch in torch.from_numpy(images).split(250):
        stages = network((F.interpolate(batch / 255, 64, mode="bilinear") - mean) / std)
        parts.append(torch.cat([stage.mean((2, 3)) for stage in stages[-2:]], 1).sqrt())
    return torch.cat(parts).numpy()


def embed(folder: Path, out: Path) -> None:
    train, test = (
        pickle.loads((folder / name).read_bytes(), encoding="latin1") for name in ("train", "test")
    )
    images, y, coarse = (
        np.concatenate([train[key], test[key]]) for key in ("data", "fine_labels", "coarse_labels")
    )
    X, is_train = features(images.reshape(-1, 3, 32, 32)), np.arange(len(y)) < len(train["data"])
    X = make_pipeline(StandardScaler(), PCA(256, random_state=0)).fit(X[is_train]).transform(X)
    superclass = coarse[np.unique(y, return_index=True)[1]]
    X = (10 * X).round().clip(-127, 127).astype(np.int8)
    np.savez_compressed(out, X=X, y=y, is_train=is_train, superclass=superclass)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the unpacked cifar-100-python.tar.gz")
    parser.add_argument("out", type=Path, help="the .npz file to write")
    embed(**vars(parser.parse_args()))
