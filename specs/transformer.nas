# A transformer on token ids. Pass `--data tokens.npz`, or a table with a column of text.
data shape=32 vocab=1000 classes=2

model {
  embedding units=16|32|64
  transformer[1..3] heads=2|4 units=32:128:32 dropout=0|0.1
  globalpool
}

train lr=1e-3|3e-3 epochs=10
search trials=10
