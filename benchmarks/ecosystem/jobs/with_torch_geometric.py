"""Graph classification with PyG. The fault: each graph's edges are rebuilt at every access."""

import _common as common
import torch
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GIN, global_mean_pool

LIBRARY = "torch-geometric"
FAULT = {"id": "input_bound", "culprit": "connect_neighbours"}
GRAPHS, NODES, BATCH, EPOCHS = 320, 128, 8, 2


def connect_neighbours(graph):
    edges = []
    for node, point in enumerate(graph.x):
        nearest = (graph.x - point).norm(dim=1).argsort()[1:7]
        edges += [(int(other), node) for other in nearest]
    return Data(graph.x, torch.tensor(edges).t().contiguous(), y=graph.y)


class Clouds(InMemoryDataset):
    def __init__(self, transform=None, pre_transform=None):
        super().__init__(str(common.FOLDER), transform, pre_transform, log=False)
        self.load(self.processed_paths[0])

    @property
    def processed_file_names(self):
        return ["clouds.pt"]

    def process(self):
        graphs = [Data(torch.rand(NODES, 3), y=torch.randint(10, (1,))) for _ in range(GRAPHS)]
        if self.pre_transform:
            graphs = [self.pre_transform(graph) for graph in graphs]
        self.save(graphs, self.processed_paths[0])


torch.set_num_threads(1)
if common.FAULTY:
    clouds = Clouds(transform=connect_neighbours)
else:
    clouds = Clouds(pre_transform=connect_neighbours)
loader = DataLoader(clouds, BATCH, shuffle=True)
model = GIN(3, 320, num_layers=4, out_channels=10, norm="batch_norm")
optimizer = torch.optim.Adam(model.parameters(), 1e-4)

with common.timed_loop():
    for _ in range(EPOCHS):
        for batch in loader:
            optimizer.zero_grad()
            scores = global_mean_pool(model(batch.x, batch.edge_index), batch.batch)
            torch.nn.functional.cross_entropy(scores, batch.y).backward()
            optimizer.step()
common.finish(EPOCHS * GRAPHS // BATCH)
