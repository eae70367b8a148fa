"""The vectors by whose cosine two items count as similar."""

import torch
from torch import Tensor
from torch.nn import functional as F

from seqrec.tasks.next_item.model.network import Networks, members_of


@torch.no_grad()
def similarity_vectors(networks: Networks) -> Tensor:
    """[items, width] The items' embeddings, joined by their content vectors if they have any.

    The two count alike. Embeddings know what is had together, and content what is alike.
    """
    members = members_of(networks)
    tables = [member.embeddings().detach() for member in members]
    embeddings = torch.hstack(tables) if len(tables) > 1 else tables[0]
    features = members[0].features.features() if members[0].features else None
    if features is None or features.axes is None:
        return embeddings
    return torch.hstack([F.normalize(embeddings), torch.from_numpy(features.content_vectors())])
