# Recurrent layers on sequences: here each image is read as 8 rows of 8 pixels.
data digits

let recurrent = lstm|gru

model {
  reshape 8x8
  recurrent[1..2] units=16:64:16 bidirectional=true|false
  dropout? rate=0.2
}

train lr=3e-3|1e-2 epochs=15
search trials=10
