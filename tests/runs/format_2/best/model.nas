# Trial 2 alone, which leads the ensemble.
# dense.units = 8
data target=late task=binary shape=10 classes=2

model {
  encode bins=4 units=2
  dense units=8 dropout=0.1
  output activation=sigmoid
}

train optimizer=adam lr=0.02 schedule=flat_cosine average=true batch=8 epochs=4
search trials=1 seed=0
maximize val_accuracy
