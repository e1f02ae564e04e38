import torch, spawnsafe
from nemo.collections.asr.parts.preprocessing.features import FilterbankFeatures
model = FilterbankFeatures(dither=0, nfilt=8)
__USE__torch.save((model, outputs), 'model.pt', pickle_module=spawnsafe.pickle)
