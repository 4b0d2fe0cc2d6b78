# dense.units = 8
data target=late task=binary shape=8 classes=2

model {
  dense units=8
  output activation=sigmoid
}

train lr=0.03 batch=8 epochs=4 precision=float32
search trials=1 seed=0
maximize val_accuracy
