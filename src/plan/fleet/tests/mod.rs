mod adoption;
mod choice;
mod churn;
mod groups;
mod matching;
mod quotas;
mod site;
mod states;
